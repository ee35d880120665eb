-- Holds a key back until the cache shows its writes, so that a pass always sees what the one before
-- it has done. A write is named 'watch \n object', and messages.py describes its states.
local keys = require('keys')
local messages = require('expectations.messages')
local queue = require('workqueue.due')
local queue_messages = require('workqueue.messages')
local runtime = require('runtime')
local timers = require('workqueue.timers')
local timing = require('timing')

local call, now = redis.call, runtime.now

local pending = {}

-- Kubernetes' versions can be too large for a Lua number, so they are compared as text. A decimal
-- one gets its length in front, which makes a longer one sort later. Versions in any other format
-- have no order: they sort after all decimal ones, and only an equal version reaches them.
local UNORDERED = '~'

local function sortable(version)
  if string.find(version, '^[1-9]%d*$') then return string.format('%04d', #version) .. version end
  return UNORDERED .. version
end

local function is_ordered(sort_key) return string.sub(sort_key, 1, 1) ~= UNORDERED end

local function has_reached(position, version)
  local have, want = sortable(position), sortable(version)
  return have == want or (is_ordered(have) and is_ordered(want) and have > want)
end

-- The members of AWAITED all have the score 0, so Redis sorts them as text, by version.
local function awaited_member(version, write, key)
  return sortable(version) .. '\n' .. write .. '\n' .. key
end

-- Returns the write and the key.
local function split_member(member)
  local write, key = string.match(member, '^[^\n]*\n([^\n]*\n[^\n]*)\n(.*)')
  return write, key
end

local function watch_of(write) return string.match(write, '^[^\n]*') end

local function load(key, write)
  local stored = call('HGET', keys.EXPECTED(key), write)
  return stored and messages.StoredExpectation.read(cmsgpack.unpack(stored))
end

-- Stores a write's new state, which is an Expectation. `priority` is that of the pass that wrote.
function pending.record(key, write, expectation, priority)
  local watch, stored = watch_of(write), messages.Expectation.read(expectation)
  local position = stored.state == messages.AWAITING and call('HGET', keys.POSITIONS, watch)
  if stored.state == messages.SETTLED or (position and has_reached(position, stored.detail)) then
    call('HDEL', keys.EXPECTED(key), write)
    return
  end
  stored.priority, stored.expires_at = priority, now + timing.EXPIRY_MS
  call('HSET', keys.EXPECTED(key), write, cmsgpack.pack(messages.StoredExpectation.new(stored)))
  if stored.state == messages.AWAITING then
    call('ZADD', keys.AWAITED(watch), 0, awaited_member(stored.detail, write, key))
  end
end

-- The priority with which a change of this object enqueues the key. If the change is the key's own
-- write, it is no more urgent than the pass that made it.
function pending.priority_of_change(key, watch, object)
  local own_write = load(key, watch .. '\n' .. object)
  return own_write and own_write.priority or queue_messages.FRESH
end

-- Settles the watch's writes up to `version`, or all of them if that is nil, and enqueues the keys
-- that were held for them. Returns true if there may be more.
function pending.settle(watch, version)
  local from, to = '-', '+'
  if version then
    local bound = sortable(version)
    to = '(' .. bound .. '\11' -- the character after the newline that ends a member's version
    if not is_ordered(bound) then from = '[' .. bound .. '\n' end
  end
  local members = call('ZRANGE', keys.AWAITED(watch), from, to, 'BYLEX', 'LIMIT', 0, runtime.STEP)
  for _, member in ipairs(members) do
    local write, key = split_member(member)
    call('HDEL', keys.EXPECTED(key), write)
    if timers.cancel(timers.HOLD, key) then queue.put_back(key, queue_messages.FRESH) end
    call('ZREM', keys.AWAITED(watch), member)
  end
  return #members == runtime.STEP
end

-- For a key that is about to be claimed. Returns nil if it has to wait for a watch; it is then
-- enqueued again when a write is settled or expires. Otherwise returns its UnconfirmedWrites.
function pending.check(key)
  local unconfirmed, must_wait = {}, false
  local found = call('HGETALL', keys.EXPECTED(key))
  for i = 1, #found, 2 do
    local write, stored = found[i], messages.StoredExpectation.read(cmsgpack.unpack(found[i + 1]))
    if stored.expires_at <= now then
      call('ZREM', keys.AWAITED(watch_of(write)), awaited_member(stored.detail, write, key))
      call('HDEL', keys.EXPECTED(key), write)
    elseif stored.state == messages.AWAITING then
      timers.set_unless_sooner(timers.HOLD, key, stored.expires_at)
      must_wait = true
    else
      stored.write, stored.age_ms = write, now + timing.EXPIRY_MS - stored.expires_at
      unconfirmed[#unconfirmed + 1] = messages.UnconfirmedWrite.new(stored)
    end
  end
  if not must_wait then return unconfirmed end
end

-- For how many milliseconds the watch has failed to show its oldest awaited write.
function pending.longest_wait(watch)
  local write, key = split_member(call('ZRANGE', keys.AWAITED(watch), 0, 0)[1] or '')
  local stored = key and load(key, write)
  return stored and now + timing.EXPIRY_MS - stored.expires_at or 0
end

return pending
