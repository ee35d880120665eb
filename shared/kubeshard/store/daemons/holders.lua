-- The workers that run a subqueue's daemons. Each has one lease for all the daemons that it holds,
-- so keeping them costs the same however many there are.
local keys = require('keys')
local messages = require('daemons.messages')
local runtime = require('runtime')

local call = redis.call

local holders = {}

local function parse(stored)
  local holder = messages.Holder.read(cmsgpack.unpack(stored))
  holder.is_live = holder.run_id == runtime.run_id and holder.expires_at > runtime.now
  return holder
end

-- By token, each Holder with `is_live`.
function holders.all(subqueue)
  local found, stored = {}, call('HGETALL', keys.DAEMON_HOLDERS(subqueue))
  for i = 1, #stored, 2 do
    found[tonumber(stored[i])] = parse(stored[i + 1])
  end
  return found
end

function holders.save(subqueue, token, holder)
  call('HSET', keys.DAEMON_HOLDERS(subqueue), token, cmsgpack.pack(messages.Holder.new(holder)))
end

function holders.remove(subqueue, token)
  call('UNLINK', keys.DAEMON_NEWS(subqueue, token))
  call('HDEL', keys.DAEMON_HOLDERS(subqueue), token)
end

-- The token that holds the object's daemon. It is NOBODY or nil if none does.
function holders.token_of(subqueue, object)
  return tonumber(call('ZSCORE', keys.DAEMONS(subqueue), object))
end

-- The Holder with that token, if its lease is live.
function holders.live(subqueue, token)
  local stored = call('HGET', keys.DAEMON_HOLDERS(subqueue), token)
  local holder = stored and parse(stored)
  return holder and holder.is_live and holder
end

function holders.count_held(subqueue, token)
  return call('ZCOUNT', keys.DAEMONS(subqueue), token, token)
end

return holders
