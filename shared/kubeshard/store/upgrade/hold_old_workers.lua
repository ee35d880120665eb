-- Returns whether a new worker may claim keys. With `take_over`, it stops the old workers' claims.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call, now = redis.call, runtime.now

local claims_from = call('HGET', keys.OLD_META, 'claims_from')
if not claims_from then return true end
if not runtime.args.take_over then return false end

-- Old workers claim nothing before this time, but finish the passes that they have begun. It lies
-- beyond the end of any lease that the caller can hold without calling again.
call('HSET', keys.OLD_META, 'claims_from', math.max(claims_from, now + 2 * timing.LEASE_MS))

-- An old worker that wakes up from a pause must not get its expired leases back.
local expired = call('ZRANGE', keys.OLD_LEASES, 0, now, 'BYSCORE', 'LIMIT', 0, runtime.STEP)
for _, key in ipairs(expired) do
  call('HDEL', keys.OLD_LEASE_HOLDERS, key)
  call('ZREM', keys.OLD_LEASES, key)
end
return call('EXISTS', keys.OLD_LEASES) == 0
