-- A key does not run again until the cache shows its writes. Each is a field 'watch \n object' of
-- the key's hash, holding its pass's priority (1 digit), when it expires, and either the version
-- that the watch must reach or a state that begins with '?', which is for expectations.py to settle.

local function expected_hash(key) return P .. 'expected:' .. key end

local function record_write(key, field, priority, state)
  call('HSET', expected_hash(key), field, priority .. (now + EXPIRY) .. ' ' .. state)
end

-- The echo of a key's own write is no more urgent than the pass that made it.
local function priority_of_change(key, watch, object)
  return string.sub(call('HGET', expected_hash(key), watch .. '\n' .. object) or FRESH, 1, 1)
end

local function awaited_set(watch) -- 'rank \n field \n key', all with score 0 to sort as text
  return P .. 'awaited:' .. watch
end

-- Versions have no size limit, so they never become numbers: the longer one is the newer.
-- Any other format has no order; it sorts after these, and only its equal reaches it.
local function rank(version)
  if string.find(version, '^[1-9]%d*$') then return string.format('%04d', #version) .. version end
  return '~' .. version
end

local function reached(position, version)
  if not position then return false end
  local have, want = rank(position), rank(version)
  return have == want or (string.sub(have, 1, 1) ~= '~' and string.sub(want, 1, 1) ~= '~'
    and have > want)
end

-- The reply to a write: the object's version, a new state, or '' if nothing is to be waited for.
local function confirm(key, field, priority, version)
  local hash, watch = expected_hash(key), string.match(field, '^[^\n]*')
  if string.sub(version, 1, 1) == '?' then
    record_write(key, field, priority, version)
  elseif version == '' or reached(call('HGET', POSITIONS, watch), version) then
    call('HDEL', hash, field)
  else
    record_write(key, field, priority, rank(version))
    call('ZADD', awaited_set(watch), 0, rank(version) .. '\n' .. field .. '\n' .. key)
  end
end

-- Settles the writes up to `version`, or all of them. True if there may be more.
local function settle(watch, version)
  local from, to = '-', '+'
  if version then
    local ranked = rank(version)
    to = '(' .. ranked .. '\11'
    if string.sub(ranked, 1, 1) == '~' then from = '[' .. ranked .. '\n' end
  end
  local awaited = awaited_set(watch)
  local entries = call('ZRANGE', awaited, from, to, 'BYLEX', 'LIMIT', 0, STEP)
  for _, entry in ipairs(entries) do
    local field, key = string.match(entry, '^[^\n]*\n([^\n]*\n[^\n]*)\n(.*)')
    call('HDEL', expected_hash(key), field)
    if call('ZREM', TIMERS, HELD .. key) == 1 then enqueue(key, FRESH) end
    call('ZREM', awaited, entry)
  end
  return #entries == STEP
end

-- Nil if the key must wait; it is marked again when a write settles or expires. Otherwise the
-- writes without a version, which the worker has to settle before the key is reconciled.
local function doubts_or_hold(key)
  local hash, doubts, held = expected_hash(key), {}, false
  local records = call('HGETALL', hash)
  for i = 1, #records, 2 do
    local field = records[i]
    local expires, ranked = string.match(records[i + 1], '^%d(%d+) (.*)')
    if tonumber(expires) <= now then
      local watch = string.match(field, '^[^\n]*')
      call('ZREM', awaited_set(watch), ranked .. '\n' .. field .. '\n' .. key)
      call('HDEL', hash, field)
    elseif string.sub(ranked, 1, 1) == '?' then
      doubts[#doubts + 1] = { field, ranked, now + EXPIRY - expires }
    else
      call('ZADD', TIMERS, 'LT', expires, HELD .. key)
      held = true
    end
  end
  if not held then return doubts end
end
