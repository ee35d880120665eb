-- With `--namespaces`, a view is filled by one watch for each namespace. Each of those is a part of
-- the view, and the view is complete only while all its parts are.
--
-- A listed part is a member of COMPLETE too, so that it is forgotten whenever the views are.
local keys = require('keys')

local call = redis.call

local parts = {}

function parts.name(watch, view) return view .. '\n' .. watch end

-- False also if the watch is not a part, but fills the whole view.
function parts.is_listed(watch, view)
  return call('SISMEMBER', keys.COMPLETE, parts.name(watch, view)) == 1
end

-- Marks one of the view's `count` parts as listed. Returns true if all of them now are.
function parts.complete(watch, view, count)
  call('SADD', keys.COMPLETE, parts.name(watch, view))
  local listed = 0
  for _, each in ipairs(call('SMEMBERS', keys.PARTS(view))) do
    if parts.is_listed(each, view) then listed = listed + 1 end
  end
  return listed == count
end

-- Makes every part list again. Their watches, except `caller`, are taken from their producers, as
-- they would otherwise go on from their checkpoints. Returns the watches.
function parts.start_over(view, caller)
  local watches = call('SMEMBERS', keys.PARTS(view))
  for _, watch in ipairs(watches) do
    call('SREM', keys.COMPLETE, parts.name(watch, view))
    if watch ~= caller then call('HDEL', keys.WATCH_HOLDERS, watch) end
  end
  return watches
end

return parts
