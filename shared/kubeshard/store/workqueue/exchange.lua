-- A worker's one round trip to the queue. It hands in the outcomes of finished passes, renews the
-- leases of running ones, and claims new keys. It also does the queue's chores, such as firing
-- timers.
local claim = require('workqueue.claim')
local eligibility = require('workqueue.eligibility')
local epoch = require('epoch')
local finish = require('workqueue.finish')
local isolation = require('workqueue.isolation')
local keys = require('keys')
local leases = require('workqueue.leases')
local messages = require('workqueue.messages')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local requeues = require('workqueue.requeues')
local runtime = require('runtime')
local state = require('workqueue.state')
local subscriptions = require('workqueue.subscriptions')
local suspects = require('workqueue.suspects')
local timers = require('workqueue.timers')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

local NOTE_LIFE_EVERY = 100 -- milliseconds

-- The earliest time in TIMERS or LEASES.
local function first_of(deadlines)
  return tonumber(call('ZRANGE', deadlines, '0', '0', 'WITHSCORES')[2]) or math.huge
end

-- While Redis was away, no worker could renew its leases, though their passes may still be running.
-- So after an outage the workers get a moment to do that, before any lease counts as lost.
if now - (epoch.alive_at or now) > timing.LEASE_MS / 2 and call('EXISTS', keys.LEASES) == 1 then
  epoch.claims_from = math.max(epoch.claims_from, now + timing.RECONNECT_MS)
  call('HSET', keys.META, 'claims_from', epoch.claims_from)
end
if math.abs(now - (epoch.alive_at or 0)) >= NOTE_LIFE_EVERY then
  call('HSET', keys.META, 'alive_at', now)
end
local is_paused = now < epoch.claims_from

-- Lost leases are counted before the renewals. If the only worker has stalled, nobody else has
-- reclaimed its keys, and its late renewal would hide the stall.
local next_lease_end = first_of(keys.LEASES)
local overdue = not is_paused and next_lease_end <= now and leases.overdue() or {}
for _, key in ipairs(overdue) do
  local holder = call('HGET', keys.LEASE_HOLDERS, key) -- a key that is only resting has none
  if holder then isolation.run(suspects.count_lost_lease, key, holder) end
end

for _, each in ipairs(args.outcomes) do
  local outcome = messages.Outcome.read(each)
  isolation.run(finish, outcome.key, outcome)
end
for _, each in ipairs(args.renew) do
  local lease = messages.Lease.read(each)
  leases.renew(lease.key, lease.token)
end
local replaced_copies = {}
for key, copy in pairs(args.copies) do
  if not state.restore(key, copy) then replaced_copies[#replaced_copies + 1] = key end
end

for _, key in ipairs(overdue) do
  leases.reclaim(key, messages.FRESH)
end
local next_timer = first_of(keys.TIMERS)
if not is_paused and next_timer <= now then
  timers.fire(function(kind, key)
    if kind == timers.RESYNC then
      queue.add(key, messages.BACKGROUND, reasons.RESYNC)
    else
      queue.add(key, messages.FRESH, reasons.TIMER)
    end
  end)
  next_timer = first_of(keys.TIMERS)
end
local has_more_chores = false
if call('EXISTS', keys.FANOUTS, keys.REQUEUES) > 0 then
  has_more_chores = subscriptions.continue_fanouts()
  if args.room > 0 and requeues.continue(eligibility.views_of, args.requeued_views) then
    has_more_chores = true
  end
end

local reply = {
  claims = {},
  drained = {},
  wait_ms = 0,
  view_without_producer = false,
  replaced_copies = replaced_copies,
  bugs = isolation.bugs,
}
-- In a full Redis, a pass could not record its writes.
if is_paused or runtime.redis_is_full then
  reply.drained, reply.wait_ms = args.shards, is_paused and epoch.claims_from - now
else
  if #args.shards > 0 then
    for _, each in ipairs(args.turns) do
      local turn = messages.Turn.read(each)
      claim.take(turn.priority, turn.shards)
    end
    if claim.has_room_left() or args.survey then
      for _, shard in ipairs(args.shards) do
        if not claim.has_work(shard, args.survey) then table.insert(reply.drained, shard) end
      end
    end
    reply.claims, reply.view_without_producer = claim.claims, eligibility.view_without_producer
    has_more_chores = has_more_chores or claim.was_cut_short()
  end
  if #args.outcomes + #args.renew + #overdue > 0 then next_lease_end = first_of(keys.LEASES) end
  -- The leases and timers that claiming has added are left to the worker's next tick to find.
  local next_deadline = math.min(next_timer, next_lease_end)
  if not has_more_chores then
    reply.wait_ms = next_deadline < math.huge and math.max(0, next_deadline - now)
  end
end
return messages.ExchangeReply.new(reply)
