-- uses: epoch marks expectations cache followers kept finish claim
-- A worker's one round trip: finishes, renews, returns what is overdue, and claims.
for _, outcome in ipairs(args.outcomes) do finish(unpack(outcome)) end
for _, lease in ipairs(args.renew) do
  if call('HGET', HOLDERS, lease[1]) == lease[2] then call('ZADD', LEASES, now + LEASE, lease[1]) end
end
return_overdue()

local drained, wait = {}, -1
if now < claims_from then
  drained, wait = args.shards, claims_from - now
else
  local order = args.background_first and { BACKGROUND, FRESH } or { FRESH, BACKGROUND }
  for _, priority in ipairs(order) do
    for _, shard in ipairs(args.shards) do
      if room > 0 and looks_left > 0 then claim_from(priority, shard) end
    end
  end
  if room > 0 or args.survey then
    for _, shard in ipairs(args.shards) do
      if not survey(shard) then drained[#drained + 1] = shard end
    end
  end
  for _, deadlines in ipairs({ TIMERS, LEASES }) do
    local first = call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2]
    if first and (wait < 0 or first - now < wait) then wait = math.max(0, first - now) end
  end
  if looks_left <= 0 then wait = 0 end
end
signal()
return { claims, drained, wait, unfed }
