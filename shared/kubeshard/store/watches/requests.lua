-- The watches that the scopes of `ctx.watch` need. Producers hear of them in their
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

function requests.add(request)
  local stored = cmsgpack.pack(messages.Request.new(request))
  if call('HSETNX', keys.REQUESTS, request.watch, stored) == 1 then requests.bump_version() end
end

function requests.remove(watch)
  call('HDEL', keys.REQUESTS, watch)
  requests.bump_version()
end

function requests.all()
  local found = call('HVALS', keys.REQUESTS)
  for i, stored in ipairs(found) do
    found[i] = cmsgpack.unpack(stored)
  end
  return found
end

return requests
