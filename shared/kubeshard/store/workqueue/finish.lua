-- Applies the Outcome of a pass: ends its lease, stores what it leaves behind, and sets its timers.
local history = require('workqueue.history')
local keys = require('keys')
local leases = require('workqueue.leases')
local messages = require('workqueue.messages')
local names = require('names')
local passes = require('history.passes')
local pending = require('expectations.pending')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local runtime = require('runtime')
local state = require('workqueue.state')
local suspects = require('workqueue.suspects')
local timers = require('workqueue.timers')
local triggers = require('history.triggers')
local unwell = require('unwell.index')

local call, now = redis.call, runtime.now

local RETRY_WITHOUT_PRODUCER = 1000

-- The pass had lost its lease, so its outcome does not count. But a call to another service cannot
-- be taken back, and the next pass has to hear that there was one.
local function finish_stale(key, outcome)
  local was_voided = call('HGET', keys.VOIDED_HOLDERS, key) == outcome.token
  if was_voided then
    -- Redis lost the lease, and no other pass has run since. So this state is still the latest.
    if outcome.went_outside then state.store(key, outcome.state) end
    call('HDEL', keys.VOIDED_HOLDERS, key)
    leases.release(key)
  end
  if outcome.went_outside then state.distrust(key) end
  if outcome.went_outside or was_voided then queue.add(key, messages.FRESH, reasons.RECOVERY) end
end

-- Some hashes are nearly always empty. One look at each in a script saves a call for every key.
local any_in_use = call('EXISTS', keys.STOPPED, keys.SUSPECTS, keys.FAILURES, keys.AFTER_STALE_PASS)
  > 0
local in_use = {}

local function is_in_use(hash)
  if in_use[hash] == nil then in_use[hash] = any_in_use and call('EXISTS', hash) == 1 end
  return in_use[hash]
end

local function note_result(key, outcome)
  history.note_pass(key, outcome.result, outcome.error)
  if outcome.result == messages.TERMINAL then
    call('HSET', keys.STOPPED, key, '')
  elseif is_in_use(keys.STOPPED) then
    call('HDEL', keys.STOPPED, key)
  end
  if outcome.trouble or is_in_use(keys.CAUSES) then unwell.note_pass(key, outcome.trouble) end
  if is_in_use(keys.SUSPECTS) then suspects.acquit(key, outcome.token) end
end

local function forget(key)
  local subqueue, name = names.split_key(key)
  call('HDEL', keys.LAST_PASSES(subqueue), name)
  timers.cancel(timers.RETRY, key)
  timers.cancel(timers.RESYNC, key)
  if call('UNLINK', keys.EVENT_COUNTS(key), keys.ECHOES(key), keys.HISTORY(key)) > 0 then
    passes.note_deleted(key)
  end
end

-- The pass could not read the view. The key runs again as soon as it can.
local function await_view(key, view, priority)
  if call('SISMEMBER', keys.COMPLETE, view) == 1 then
    queue.add(key, priority, triggers.of_listing(view))
  elseif
    call('SISMEMBER', keys.PRODUCED, view) == 1
    or call('EXISTS', keys.SUBSCRIBERS(view .. '\t')) == 1
  then
    queue.add_when_complete(view, key, priority)
  else -- no producer has the view, and no pass has asked for it, so it may never be listed
    timers.set_unless_sooner(timers.RETRY, key, now + RETRY_WITHOUT_PRODUCER)
  end
end

local function schedule(key, outcome)
  if outcome.delay_ms == 0 then
    queue.add(key, outcome.priority, outcome.trigger or reasons.TIMER)
  else
    if outcome.trigger then triggers.note(key, outcome.trigger) end
    if outcome.delay_ms then timers.set_unless_sooner(timers.RETRY, key, now + outcome.delay_ms) end
  end
  if outcome.resync_ms then timers.set(timers.RESYNC, key, now + outcome.resync_ms) end
  for _, view in ipairs(outcome.awaited_views) do
    await_view(key, view, outcome.priority)
  end
end

return function(key, outcome)
  if call('HGET', keys.LEASE_HOLDERS, key) ~= outcome.token then
    return finish_stale(key, outcome)
  end
  if outcome.result ~= '' then note_result(key, outcome) end
  if outcome.object_is_gone then
    forget(key)
  elseif outcome.notable then
    passes.add(key, outcome.notable)
  end
  if outcome.ends_streak then
    call('HDEL', keys.STREAKS, key)
  elseif outcome.streak then
    call('HSET', keys.STREAKS, key, cmsgpack.pack(outcome.streak))
  end
  for write, expectation in pairs(outcome.expectations) do
    pending.record(key, write, expectation, outcome.priority)
  end
  if outcome.state then state.store(key, outcome.state) end
  if outcome.rest_ms > 0 and outcome.delay_ms ~= 0 and call('ZSCORE', keys.DIRTY, key) then
    leases.rest(key, outcome.rest_ms)
  else
    leases.release(key)
  end
  if outcome.verdict == messages.DONE then
    if is_in_use(keys.FAILURES) then history.clear_failures(key) end
    if
      is_in_use(keys.AFTER_STALE_PASS)
      and call('HGET', keys.AFTER_STALE_PASS, key) == outcome.token
    then
      call('HDEL', keys.AFTER_STALE_PASS, key)
    end
  elseif outcome.verdict == messages.FAILED then
    history.count_failure(key)
  end
  schedule(key, outcome)
end
