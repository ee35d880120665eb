-- What is known of a view as a whole.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call = redis.call

local views = {}

-- Whether the view is complete, and a live producer still wants the watch that fills it.
function views.is_current(view, watch)
  return call('SISMEMBER', keys.COMPLETE, view) == 1
    and (tonumber(call('ZSCORE', keys.WANTED, watch)) or 0) > runtime.now - timing.LEASE_MS
end

-- Makes a view unreadable at once. The producers' heartbeats then remove its data bit by bit.
function views.retire(watch, view)
  call('SREM', keys.COMPLETE, view)
  call('SREM', keys.LISTED, view)
  call('SREM', keys.PRODUCED, view)
  call('UNLINK', keys.UNKEYED(view))
  local subqueue = call('GET', keys.PER_OBJECT_SUBQUEUE(view))
  if subqueue then
    call('HDEL', keys.PER_OBJECT_PREFIXES(subqueue), view)
    call('DEL', keys.PER_OBJECT_SUBQUEUE(view))
  end
  call('SMOVE', keys.VIEWS(watch), keys.RETIRED, view)
end

return views
