-- Deletes a page of the old format's keys, once all its processes have gone. Returns true if there
-- are more to delete.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call, now = redis.call, runtime.now

-- An old process that starts meanwhile would misread half-deleted data. It refuses to run on a
-- shard count that is not its own, so this one keeps it out until all is gone.
local BEING_FREED = '0'

local shards, alive_at, cursor =
  unpack(call('HMGET', keys.OLD_META, 'shards', 'alive_at', 'cursor'))
if not shards then return false end
if shards ~= BEING_FREED then
  local producer_until = call('ZRANGE', keys.OLD_PRODUCERS, -1, -1, 'WITHSCORES')[2]
  local lives_until = math.max((alive_at or 0) + timing.LEASE_MS, producer_until or 0)
  -- After an outage of Redis, the old processes need time to come back.
  local quiet_since = math.max(lives_until, now - runtime.args.connected_ms)
  if now - quiet_since < timing.LEASE_MS then return false end
  call('HSET', keys.OLD_META, 'shards', BEING_FREED)
end

local next_cursor, found =
  unpack(call('SCAN', cursor or '0', 'MATCH', KEYS[1] .. '*', 'COUNT', 2 * runtime.STEP))
for _, name in ipairs(found) do
  if name ~= keys.OLD_META then call('UNLINK', name) end
end
if next_cursor == '0' then
  call('DEL', keys.OLD_META)
  return false
end
call('HSET', keys.OLD_META, 'cursor', next_cursor)
return true
