-- Leases due keys to the calling worker, as many as it has room for.
--
-- A subqueue holds the keys of one controller in one cluster. Turns are taken at three levels, so
-- that no backlog keeps other work waiting: among the shards, among the subqueues of a shard, and
-- among the namespaces of a subqueue.
local echoes = require('workqueue.echoes')
local eligibility = require('workqueue.eligibility')
local isolation = require('workqueue.isolation')
local keys = require('keys')
local leases = require('workqueue.leases')
local messages = require('workqueue.messages')
local payload = require('workqueue.payload')
local pending = require('expectations.pending')
local runtime = require('runtime')
local signals = require('workqueue.signals')
local subscriptions = require('workqueue.subscriptions')
local suspects = require('workqueue.suspects')
local triggers = require('history.triggers')

local args, call, now = runtime.args, redis.call, runtime.now

local LEAST_PER_SHARD = 8 -- keys from one shard in one turn
local WARM_FOR = 5000 -- milliseconds after a claim in which a shard needs no RQ job
local NEEDS_HELP_AFTER = 50 -- milliseconds; see `has_work`

local claim = { claims = {} }

local room = args.room
-- Not every key that is taken from the queue becomes a claim (see `lease`). Those that do not still
-- take time, so the number of keys that one script looks at has a limit of its own.
local looks_left = 2 * runtime.STEP

-- Whether any key at all has failed. And whether any needs `ctx.after_stray` set, is slowed because
-- it keeps waking itself, or is suspected of killing workers. Mostly none is, which saves four
-- calls a key.
local any_failures, any_special

local known_subqueues = {}

-- What all the claims of one subqueue have in common.
local function look_up(subqueue)
  if any_special == nil then
    local found = call('EXISTS', keys.FAILURES, keys.AFTER_STALE_PASS, keys.STREAKS, keys.SUSPECTS)
    any_failures = found > 0 and call('EXISTS', keys.FAILURES) == 1
    any_special = found > (any_failures and 1 or 0)
  end
  known_subqueues[subqueue] = known_subqueues[subqueue]
    or {
      name = subqueue,
      views = eligibility.views_of(subqueue),
      state_shape = call('HGET', keys.STATE_SHAPES, subqueue),
      prefixes = call('HGETALL', keys.PER_OBJECT_PREFIXES(subqueue)),
    }
  return known_subqueues[subqueue]
end

-- How many members each DUE_SUBQUEUES has left, for those that have been read.
local subqueues_left = {}

-- Those with due keys. Claiming enqueues nothing, so a shard that was empty is not read again.
local function subqueues_of(priority, shard)
  local due_subqueues = keys.DUE_SUBQUEUES(priority, shard)
  local found = subqueues_left[due_subqueues] == 0 and {} or call('ZRANGE', due_subqueues, 0, -1)
  subqueues_left[due_subqueues] = #found
  return found
end

-- Turns a key that has been taken from the queue into a claim, except in two cases. If the cache
-- does not show its last writes yet, it is enqueued again when it does. And if only its own writes
-- have woken it, pass after pass, it is left to its timer.
local function lease(key, due_since, subqueue, priority, shard)
  -- An earlier pass may have left expectations, subscriptions to what it read, or a note of its own
  -- updates. Most keys have none of these, and one call tells that.
  local has_leftovers = call(
    'EXISTS',
    keys.EXPECTED(key),
    keys.SUBSCRIPTIONS(key),
    keys.ECHOES(key)
  ) > 0
  local unconfirmed_writes = not has_leftovers and {} or pending.check(key)
  if not unconfirmed_writes then return end
  local trigger = triggers.take(key)
  local streak = any_special and call('HGET', keys.STREAKS, key)
  streak = streak and messages.Streak.read(cmsgpack.unpack(streak))
  if streak and echoes.can_skip(key, streak, trigger) then return end
  if has_leftovers then subscriptions.clear(key) end
  local name = string.sub(key, #subqueue.name + 2)
  local fields = {
    stored_key = key,
    objects = {},
    large_bytes = 0,
    oversized = {},
    named_objects = {},
    shard = shard,
    priority = priority,
    waited_ms = now - due_since,
    failures = any_failures and tonumber(call('HGET', keys.FAILURES, key)) or 0,
    unconfirmed_writes = unconfirmed_writes,
    state_shape = subqueue.state_shape,
    state = subqueue.state_shape and call('HGET', keys.STATE(subqueue.name), name),
    after_stale_pass = any_special and call('HEXISTS', keys.AFTER_STALE_PASS, key) or 0,
    is_echo = has_leftovers and echoes.take(key, trigger) or 0,
    streak_history = streak and streak.history,
    suspicion = any_special and suspects.suspicion_of(key),
    trigger = trigger,
  }
  payload.add_objects(fields, subqueue.views, name)
  payload.add_named_objects(fields, subqueue.prefixes, key)
  if fields.after_stale_pass == 1 then call('HSET', keys.AFTER_STALE_PASS, key, args.token) end
  leases.grant(key, args.token)
  table.insert(claim.claims, messages.Claim.new(fields))
  room = room - 1
end

-- The first namespaces in line. When the worker claims for its spare threads, it names as `busy`
-- the namespaces that already have passes running there, and those are left out.
local function next_namespaces(line, subqueue, most)
  local found = {}
  for _, namespace in ipairs(call('ZRANGE', line, 0, most + args.busy_count - 1)) do
    if #found < most and not args.busy[subqueue .. '\t' .. namespace] then
      found[#found + 1] = namespace
    end
  end
  return found
end

-- Takes up to `most` keys. Returns true if the subqueue has more.
local function from_subqueue(subqueue, priority, shard, most)
  local common, line = look_up(subqueue), keys.DUE_NAMESPACES(subqueue, priority, shard)
  local namespaces = next_namespaces(line, subqueue, most)
  for i, namespace in ipairs(namespaces) do
    local due = keys.DUE(subqueue, priority, shard, namespace)
    local share = math.ceil(most / (#namespaces - i + 1))
    local popped = call('ZPOPMIN', due, share)
    for j = 1, #popped, 2 do
      isolation.run(lease, popped[j], popped[j + 1], common, priority, shard)
    end
    local taken = #popped / 2
    most, looks_left = most - taken, looks_left - math.max(1, taken)
    if taken == share and call('EXISTS', due) == 1 then
      call('ZADD', line, runtime.microseconds, namespace) -- to the back of the line
    else
      call('ZREM', line, namespace)
    end
  end
  looks_left = looks_left - 1
  local due_subqueues = keys.DUE_SUBQUEUES(priority, shard)
  if call('EXISTS', line) == 1 then
    call('ZADD', due_subqueues, runtime.microseconds, subqueue)
    return true
  end
  call('ZREM', due_subqueues, subqueue)
  subqueues_left[due_subqueues] = subqueues_left[due_subqueues] - 1
end

local function can_take_from(subqueue, priority, shard)
  if eligibility.quota_of(subqueue) < 1 or not eligibility.views_of(subqueue) then return false end
  return args.busy_count == 0
    or #next_namespaces(keys.DUE_NAMESPACES(subqueue, priority, shard), subqueue, 1) > 0
end

-- Takes up to `most` keys, first from the subqueue whose last turn is longest ago. Returns true if
-- the shard may have more.
local function from_shard(priority, shard, most)
  local subqueues, room_for_other_shards = {}, room - most
  for _, subqueue in ipairs(subqueues_of(priority, shard)) do
    if can_take_from(subqueue, priority, shard) then subqueues[#subqueues + 1] = subqueue end
    if #subqueues == most then break end
  end
  if #subqueues > 0 then call('HSET', keys.WARM_SHARDS, shard, now + WARM_FOR) end
  local has_more = #subqueues == most
  for i, subqueue in ipairs(subqueues) do
    if room == room_for_other_shards or looks_left <= 0 then return true end
    local share = math.ceil((room - room_for_other_shards) / (#subqueues - i + 1))
    local quota, room_before = eligibility.quota_of(subqueue), room
    if quota > 0 then
      has_more = from_subqueue(subqueue, priority, shard, math.min(share, quota)) or has_more
      eligibility.use_quota(subqueue, room_before - room)
    end
  end
  return has_more
end

-- Each shard gets an equal share of the room, so that keys run in about the order in which they
-- fell due. What a shard does not use goes to the others in the next round.
function claim.take(priority, shards)
  while #shards > 0 do
    local most, unfinished = math.max(LEAST_PER_SHARD, math.ceil(room / #shards)), {}
    for _, shard in ipairs(shards) do
      if room == 0 or looks_left <= 0 then return end
      if from_shard(priority, shard, math.min(most, room)) then
        unfinished[#unfinished + 1] = shard
      end
    end
    shards = unfinished
  end
end

function claim.has_room_left() return room > 0 end

-- True if the script has stopped only so as not to hold Redis any longer.
function claim.was_cut_short() return looks_left <= 0 end

-- Whether the shard still has due keys of a cluster and controller that this worker serves, even if
-- it has no room for them now. Idle workers sleep until they get a signal. So with
-- `may_call_for_help`, one is sent if such a key has already waited for NEEDS_HELP_AFTER.
function claim.has_work(shard, may_call_for_help)
  for _, priority in ipairs({ messages.FRESH, messages.BACKGROUND }) do
    for _, subqueue in ipairs(subqueues_of(priority, shard)) do
      local namespace = eligibility.views_of(subqueue)
        and call('ZRANGE', keys.DUE_NAMESPACES(subqueue, priority, shard), 0, 0)[1]
      if namespace then
        local since = may_call_for_help
          and call('ZRANGE', keys.DUE(subqueue, priority, shard, namespace), 0, 0, 'WITHSCORES')[2]
        local waited = since and now - since or 0
        -- An RQ job costs more than many passes do, so a lasting backlog asks only now and then.
        if waited >= NEEDS_HELP_AFTER and (waited < messages.CALL_AGAIN_MS or args.calls_again) then
          signals.ask_for_workers(subqueue, priority, shard, namespace)
        end
        return true
      end
    end
  end
  return false
end

return claim
