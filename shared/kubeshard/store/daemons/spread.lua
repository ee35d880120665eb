-- Works out how many of a subqueue's daemons each worker should run.
local runtime = require('runtime')
local timing = require('timing')

local EXACT_AFTER_JOIN = 2 * timing.LEASE_MS

-- Takes the subqueue's Holders by token, and the number of its daemons. Returns the share of the
-- given token, and how many it may hold before it has to give some up.
return function(subqueue, found, token, total)
  -- What does not divide evenly goes to the workers that come first in an order of this subqueue's
  -- own. So many small subqueues are spread as well as one large one.
  local function place_of(each) return redis.sha1hex(subqueue .. '\t' .. each) end
  local own_place, workers, ahead, last_join = place_of(token), 0, 0, 0
  for each, holder in pairs(found) do
    if holder.is_live and holder.takes_daemons then
      workers, last_join = workers + 1, math.max(last_join, holder.joined_at)
      if place_of(each) < own_place then ahead = ahead + 1 end
    end
  end
  local share = math.floor(total / workers) + (ahead < total % workers and 1 or 0)
  if runtime.now - last_join < EXACT_AFTER_JOIN then return share, share end
  -- Moving a daemon restarts it. Without some slack, deleting one object would move another's.
  return share, share + 1 + math.floor(share / 10)
end
