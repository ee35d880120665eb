-- uses: epoch marks expectations cache echoes followers rouse kept suspects finish identities claim deploys
-- A worker's one round trip: finishes, renews, returns what is overdue, and claims.
local RECONNECTING = 1500

-- After an outage every lease has run out, though its pass may still be running and about to renew.
-- Nor could any worker renew its membership.
if now - (tonumber(meta[4]) or now) > LEASE / 2 then
  if call('EXISTS', LEASES) == 1 then
    claims_from = math.max(claims_from, now + RECONNECTING)
    call('HSET', META, 'claims_from', claims_from)
  end
  for _, worker in ipairs(call('ZRANGE', WORKERS, 0, -1)) do call('ZADD', WORKERS, 'GT', now + RECONNECTING, worker) end
end
call('HSET', META, 'alive_at', now)

local overdue = now >= claims_from and count_lost_leases()
for _, outcome in ipairs(args.outcomes) do isolated(finish, unpack(outcome)) end
for _, lease in ipairs(args.renew) do renew(unpack(lease)) end
local replaced = {}
for key, record in pairs(args.copies) do
  if not put_back(key, unpack(record)) then replaced[#replaced + 1] = key end
end
if overdue then return_overdue(overdue) end
local joined_at = args.member and renew_membership()
if args.leaving then remove_worker(args.worker, true) end
local rousing = rouse_more()
local requeuing = args.room > 0 and requeue_more()

local drained, wait = {}, -1
if FULL then -- a pass could not record its writes
  drained = args.shards
elseif now < claims_from then
  drained, wait = args.shards, claims_from - now
else
  for _, turn in ipairs(args.turns) do claim(unpack(turn)) end
  if room > 0 or args.survey then
    for _, shard in ipairs(args.shards) do
      if not survey(shard) then drained[#drained + 1] = shard end
    end
  end
  for _, deadlines in ipairs({ TIMERS, LEASES }) do
    local first = call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2]
    if first and (wait < 0 or first - now < wait) then wait = math.max(0, first - now) end
  end
  if looks_left <= 0 or rousing or requeuing then wait = 0 end
end
signal()
return { claims, drained, wait, unfed, replaced, joined_at or 0, bugs }
