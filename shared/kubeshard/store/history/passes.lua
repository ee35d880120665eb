-- Keeps each key's last few passes that wrote or failed.
--
-- Only so many keys have a history. When there are more, the subqueue with the most histories
-- loses its oldest. So one controller that fails everywhere cannot push out those of the others.
local keys = require('keys')
local messages = require('history.messages')
local names = require('names')
local partitions = require('partitions')
local runtime = require('runtime')

local call = redis.call

local passes = {}

-- Changes the subqueue's count of histories, and returns the new count of all.
local function count(subqueue, change)
  if tonumber(call('ZINCRBY', keys.HISTORY_COUNTS, change, subqueue)) <= 0 then
    call('ZREM', keys.HISTORY_COUNTS, subqueue)
  end
  return call('HINCRBY', keys.META, 'histories', change)
end

local function most_keys()
  return KEYS[1] == partitions.SINGLE and messages.MOST_KEYS or messages.MOST_KEYS_OF_A_PARTITION
end

local function drop_one()
  local subqueue = call('ZRANGE', keys.HISTORY_COUNTS, -1, -1)[1]
  local name = call('ZPOPMIN', keys.HISTORY_AGES(subqueue))[1]
  if name then call('UNLINK', keys.HISTORY(subqueue .. '\t' .. name)) end
  count(subqueue, -1)
end

-- If this NotablePass only repeats the newest entry, removes that and returns how often it was.
local function take_repeats(history, notable)
  local new = messages.NotablePass.read(notable)
  local packed = new.is_bare_retry and call('LINDEX', history, 0)
  if not packed then return 0 end
  local stored = messages.StoredPass.read(cmsgpack.unpack(packed))
  local old = messages.NotablePass.read(stored.notable)
  if not (old.is_bare_retry and old.result == new.result and old.error == new.error) then
    return 0
  end
  call('LPOP', history)
  return stored.times
end

-- Takes a NotablePass.
function passes.add(key, notable)
  if runtime.redis_is_full then return end
  local subqueue, name = names.split_key(key)
  local is_first = call('ZADD', keys.HISTORY_AGES(subqueue), runtime.now, name) == 1
  local is_too_many = is_first and count(subqueue, 1) > most_keys()
  local history = keys.HISTORY(key)
  local times = is_first and 1 or 1 + take_repeats(history, notable)
  local stored =
    messages.StoredPass.new({ ended_at = runtime.now, times = times, notable = notable })
  if call('LPUSH', history, cmsgpack.pack(stored)) > messages.MOST_PASSES then
    call('RPOP', history)
  end
  if is_too_many then drop_one() end
end

-- For a pass that its worker could not report on.
function passes.add_unreported(key, result)
  passes.add(
    key,
    messages.NotablePass.new({ result = result, error = '', is_bare_retry = false, details = '' })
  )
end

-- The caller has deleted the key's HISTORY, if it had one.
function passes.note_deleted(key)
  local subqueue, name = names.split_key(key)
  if call('ZREM', keys.HISTORY_AGES(subqueue), name) == 1 then count(subqueue, -1) end
end

-- The caller has deleted all the histories of the subqueue, and its HISTORY_AGES.
function passes.note_purged(subqueue)
  count(subqueue, -call('ZSCORE', keys.HISTORY_COUNTS, subqueue))
end

-- The key's StoredPasses, newest first.
function passes.of(key)
  local found = call('LRANGE', keys.HISTORY(key), 0, -1)
  for i, packed in ipairs(found) do
    found[i] = cmsgpack.unpack(packed)
  end
  return found
end

return passes
