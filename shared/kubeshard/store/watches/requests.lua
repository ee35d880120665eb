-- The watches that passes have asked for with `ctx.watch`. Producers hear of them in their
-- heartbeat.
local keys = require('keys')
local messages = require('watches.messages')
local runtime = require('runtime')

local call, now = redis.call, runtime.now

local requests = {}

-- The version includes the time, so that it is not repeated after a flush.
function requests.bump_version()
  call(
    'HSET',
    keys.META,
    'requests',
    now .. '-' .. call('HINCRBY', keys.META, 'request_changes', 1)
  )
end

function requests.version() return call('HGET', keys.META, 'requests') or '' end

function requests.add(watch, view, scope)
  local request = messages.Request.new({ watch = watch, view = view, scope = scope })
  if call('HSETNX', keys.REQUESTS, watch, cmsgpack.pack(request)) == 1 then
    requests.bump_version()
  end
  call('ZADD', keys.ASKED, now, watch)
end

function requests.remove(watch)
  call('HDEL', keys.REQUESTS, watch)
  call('ZREM', keys.ASKED, watch)
  requests.bump_version()
end

function requests.view_of(watch)
  local stored = call('HGET', keys.REQUESTS, watch)
  return stored and messages.Request.read(cmsgpack.unpack(stored)).view
end

function requests.all()
  local found = call('HVALS', keys.REQUESTS)
  for i, stored in ipairs(found) do
    found[i] = cmsgpack.unpack(stored)
  end
  return found
end

return requests
