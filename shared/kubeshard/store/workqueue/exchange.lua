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
local requeues = require('workqueue.requeues')
local runtime = require('runtime')
local state = require('workqueue.state')
local subscriptions = require('workqueue.subscriptions')
local suspects = require('workqueue.suspects')
local timers = require('workqueue.timers')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

-- While Redis was away, no worker could renew its leases, though their passes may still be running.
-- So after an outage the workers get a moment to do that, before any lease counts as lost.
if now - (epoch.alive_at or now) > timing.LEASE_MS / 2 and call('EXISTS', keys.LEASES) == 1 then
  epoch.claims_from = math.max(epoch.claims_from, now + timing.RECONNECT_MS)
  call('HSET', keys.META, 'claims_from', epoch.claims_from)
end
call('HSET', keys.META, 'alive_at', now)
local is_paused = now < epoch.claims_from

-- Lost leases are counted before the renewals. If the only worker has stalled, nobody else has
-- reclaimed its keys, and its late renewal would hide the stall.
local overdue = is_paused and {} or leases.overdue()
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
if not is_paused then
  timers.fire(
    function(kind, key)
      queue.add(key, kind == timers.RESYNC and messages.BACKGROUND or messages.FRESH)
    end
  )
end
local has_fanouts = subscriptions.continue_fanouts()
local has_requeues = args.room > 0 and requeues.continue(eligibility.views_of, args.requeued_views)

-- The milliseconds until a timer fires or a lease runs out, or false if there is neither.
local function next_deadline()
  local wait = false
  for _, deadlines in ipairs({ keys.TIMERS, keys.LEASES }) do
    local first = call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2]
    if first then wait = math.min(wait or math.huge, math.max(0, first - now)) end
  end
  return wait
end

local drained, wait_ms = args.shards, false
if is_paused then
  wait_ms = epoch.claims_from - now
elseif not runtime.redis_is_full then -- in a full Redis, a pass could not record its writes
  for _, each in ipairs(args.turns) do
    local turn = messages.Turn.read(each)
    claim.take(turn.priority, turn.shards)
  end
  drained = {}
  if claim.has_room_left() or args.survey then
    for _, shard in ipairs(args.shards) do
      if not claim.has_work(shard, args.survey) then drained[#drained + 1] = shard end
    end
  end
  wait_ms = (claim.was_cut_short() or has_fanouts or has_requeues) and 0 or next_deadline()
end

return messages.ExchangeReply.new({
  claims = claim.claims,
  drained = drained,
  wait_ms = wait_ms,
  view_without_producer = eligibility.view_without_producer,
  replaced_copies = replaced_copies,
  bugs = isolation.bugs,
})
