-- Notices when Redis has lost data. It runs before every script that uses a partition's keys.
--
-- An epoch is the time since the last flush, restart or failover. After one of those, what Redis
-- holds may be older than what workers have already acted on. So a new epoch voids all leases and
-- key states, and every view has to be listed again.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call, now = redis.call, runtime.now

local run_id = runtime.run_id
local stored_run_id, shards, claims_from, alive_at =
  unpack(call('HMGET', keys.META, 'run_id', 'shards', 'claims_from', 'alive_at'))
if shards and tonumber(shards) ~= runtime.shard_count then runtime.refuse('SHARDS ' .. shards) end

local epoch = {
  -- No key is claimed before this time.
  claims_from = tonumber(claims_from),
  -- When a worker last reached Redis, or nil if none has.
  alive_at = tonumber(alive_at),
}

-- Passes may still be running under the lost leases. Returns when those leases would have ended.
local function end_of_lost_leases()
  if runtime.args.unused then return now end
  local info = not stored_run_id and call('INFO', 'server', 'commandstats')
  if not info or string.find(info, 'cmdstat_zadd:') then return now + timing.LEASE_MS end
  -- This server has never stored a lease, so any lease dates from before the server started.
  local uptime = string.match(info, 'uptime_in_seconds:(%d+)') - 1
  return now + timing.LEASE_MS - math.max(0, uptime) * 1000
end

if stored_run_id ~= run_id then
  epoch.claims_from = end_of_lost_leases()
  for _, subqueue in ipairs(call('HKEYS', keys.STATE_SHAPES)) do
    call('UNLINK', keys.STATE(subqueue))
  end
  call('UNLINK', keys.STATE_SHAPES, keys.LEASE_HOLDERS, keys.VOIDED_HOLDERS, keys.READERS)
  call('UNLINK', keys.WATCH_HOLDERS, keys.POSITIONS, keys.COMPLETE, keys.LISTED)
  call(
    'HSET',
    keys.META,
    'run_id',
    run_id,
    'shards',
    runtime.shard_count,
    'claims_from',
    epoch.claims_from
  )
end

return epoch
