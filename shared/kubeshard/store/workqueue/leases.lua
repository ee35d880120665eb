-- A lease gives one worker the right to run a key. The worker renews it while the pass runs, and
-- proves that it holds it with its claim's token.
local epoch = require('epoch')
local keys = require('keys')
local queue = require('workqueue.due')
local runtime = require('runtime')
local timing = require('timing')

local call, now = redis.call, runtime.now

local leases = {}

function leases.grant(key, token)
  call('ZADD', keys.LEASES, now + timing.LEASE_MS, key)
  call('HSET', keys.LEASE_HOLDERS, key, token)
end

-- Whether this token holds a lease that has not run out.
function leases.is_held(key, token)
  return call('HGET', keys.LEASE_HOLDERS, key) == token
    and tonumber(call('ZSCORE', keys.LEASES, key)) > now
end

-- Ends the script with FENCED otherwise.
function leases.require_held(key, token)
  if not leases.is_held(key, token) then runtime.refuse('FENCED key') end
end

-- If Redis has lost its data during the pass, the lease comes back voided. The pass may then write
-- no more, but no other worker gets the key until it has ended.
function leases.renew(key, token)
  local holder = call('HGET', keys.LEASE_HOLDERS, key) or call('HGET', keys.VOIDED_HOLDERS, key)
  if not holder and now < epoch.claims_from then
    queue.remove(key)
    call('HSET', keys.VOIDED_HOLDERS, key, token)
  elseif holder ~= token then
    return
  end
  call('ZADD', keys.LEASES, now + timing.LEASE_MS, key)
end

-- Ends a lease. The key falls due if it was enqueued meanwhile.
function leases.release(key)
  call('HDEL', keys.LEASE_HOLDERS, key)
  call('ZREM', keys.LEASES, key)
  local priority = call('ZSCORE', keys.DIRTY, key)
  if priority then
    call('ZREM', keys.DIRTY, key)
    queue.add_dirty(key, tonumber(priority))
  end
end

-- Keeps the key from running for a while, by leaving it a lease that nobody holds.
function leases.rest(key, milliseconds)
  call('HDEL', keys.LEASE_HOLDERS, key)
  call('ZADD', keys.LEASES, now + milliseconds, key)
end

-- The keys whose leases have run out.
function leases.overdue()
  return call('ZRANGE', keys.LEASES, 0, now, 'BYSCORE', 'LIMIT', 0, runtime.STEP)
end

-- Makes a key due again if its lease has run out.
function leases.reclaim(key, priority)
  local ends_at = call('ZSCORE', keys.LEASES, key)
  if ends_at and tonumber(ends_at) <= now then
    call('HDEL', keys.VOIDED_HOLDERS, key)
    leases.release(key)
    queue.put_back(key, priority)
  end
end

return leases
