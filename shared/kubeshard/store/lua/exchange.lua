-- uses: epoch marks expectations cache followers rouse kept finish claim
-- A worker's one round trip: finishes, renews, returns what is overdue, and claims.
local RECONNECTING = 1500

-- After an outage every lease has run out, though its pass may still be running and about to renew.
if now - (tonumber(meta[4]) or now) > LEASE / 2 and call('EXISTS', LEASES) == 1 then
  claims_from = math.max(claims_from, now + RECONNECTING)
  call('HSET', META, 'claims_from', claims_from)
end
call('HSET', META, 'alive_at', now)

for _, outcome in ipairs(args.outcomes) do finish(unpack(outcome)) end
for _, lease in ipairs(args.renew) do renew(unpack(lease)) end
local replaced = {}
for key, record in pairs(args.copies) do
  if not put_back(key, unpack(record)) then replaced[#replaced + 1] = key end
end
if now >= claims_from then return_overdue() end
local rousing = rouse_more()

local drained, wait = {}, -1
if now < claims_from then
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
  if looks_left <= 0 or rousing then wait = 0 end
end
signal()
return { claims, drained, wait, unfed, replaced }
