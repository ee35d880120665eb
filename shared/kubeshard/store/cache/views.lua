-- What is known of a view as a whole.
local keys = require('keys')
local parts = require('cache.parts')
local queue = require('workqueue.due')
local runtime = require('runtime')
local timing = require('timing')
local triggers = require('history.triggers')

local call = redis.call

local views = {}

-- Whether the view is complete, and a live producer still wants the watch that fills it.
function views.is_current(view, watch)
  return call('SISMEMBER', keys.COMPLETE, view) == 1
    and (tonumber(call('ZSCORE', keys.WANTED, watch)) or 0) > runtime.now - timing.LEASE_MS
end

-- Enqueues up to `most` of the keys that wait for the view. Returns how many that were.
function views.release_waiting(view, most)
  local waiting = call('ZRANGE', keys.WAITING(view), 0, most - 1, 'WITHSCORES')
  local trigger = triggers.of_listing(view)
  for i = 1, #waiting, 2 do
    local key, priority = waiting[i], tonumber(waiting[i + 1])
    queue.add(key, priority, trigger)
    call('ZREM', keys.WAITING(view), key)
  end
  return #waiting / 2
end

-- Makes a view unreadable at once. The producers' heartbeats then remove its data bit by bit.
function views.retire(watch, view)
  for _, other in ipairs(parts.start_over(view, watch)) do
    if other ~= watch then call('SREM', keys.VIEWS(other), view) end
  end
  call('UNLINK', keys.PARTS(view))
  call('SREM', keys.COMPLETE, view)
  call('SREM', keys.LISTED, view)
  call('SREM', keys.PRODUCED, view)
  call('UNLINK', keys.UNKEYED(view), keys.UNFILLED(view), keys.FILLED_AT(view))
  call('HDEL', keys.READERS, view) -- daemons may have been following it
  call('UNLINK', keys.CHANGED_WHILE_READING(view))
  call('SMOVE', keys.VIEWS(watch), keys.RETIRED, view)
end

return views
