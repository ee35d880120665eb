-- Finds the objects that have appeared, changed or gone, from the cache itself. So a daemon does
-- not depend on its key's passes, which may be slow or failing.
--
-- The workers of a view are together one of the cache's READERS, under the name of that view.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call, now = redis.call, runtime.now

local changes = {}

-- Counts one page of objects as changed: first those that have daemons, since they may be gone,
-- and then those in the cache.
local function scan(subqueue, view, reading)
  local scans = { { 'ZSCAN', keys.DAEMONS(subqueue) }, { 'HSCAN', keys.ENTRIES(view) } }
  local command, key = unpack(scans[reading.stage])
  local cursor, found = unpack(call(command, key, reading.cursor, 'COUNT', runtime.STEP))
  for i = 1, #found, 2 do
    changes.add(view, found[i])
  end
  reading.cursor = cursor
  if cursor == '0' then reading.stage = reading.stage < #scans and reading.stage + 1 or nil end
end

-- Keeps the cache noting changes. If it has not been doing so, every object counts as changed, a
-- page in each call. Returns true while pages are left.
function changes.follow(subqueue, view, may_scan)
  local stored = call('HGET', keys.READERS, view)
  local reading = stored and cmsgpack.unpack(stored)
  if not reading or reading.expires_at < now then
    reading = { view = view, stage = 1, cursor = '0' }
  end
  if reading.stage and may_scan then scan(subqueue, view, reading) end
  reading.expires_at = now + 2 * timing.LEASE_MS
  call('HSET', keys.READERS, view, cmsgpack.pack(reading))
  return reading.stage ~= nil
end

function changes.add(view, object) call('SADD', keys.CHANGED_WHILE_READING(view), object) end

-- Calls `handle` with up to `most` changed objects. Returns how many that were.
function changes.take(view, most, handle)
  local changed = call('SRANDMEMBER', keys.CHANGED_WHILE_READING(view), most)
  for _, object in ipairs(changed) do
    handle(object)
    call('SREM', keys.CHANGED_WHILE_READING(view), object)
  end
  return #changed
end

return changes
