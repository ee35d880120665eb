-- uses: epoch identities
-- A producer says which cluster it reads under each name. A name stays with the cluster that has had
-- it longest, for as long as any producer reads that one. The fields of a bid and of its answer are
-- those of Bid and Standing in identities.py.

-- A producer of an older release makes no bids, and shows itself only by the watches that it holds.
local function is_fed_by_another(cluster)
  local feeders = call('HGETALL', FEEDERS)
  for i = 1, #feeders, 2 do
    local holder = string.match(feeders[i + 1], '^[^/]*')
    if string.sub(feeders[i], 1, #cluster + 1) == cluster .. '\t' and holder ~= args.producer
      and (tonumber(call('ZSCORE', PRODUCERS, holder)) or 0) > now then
      return true
    end
  end
end

local function judge(bid)
  local tenure = tenure_of(bid.cluster)
    or { uid = call('HGET', CLUSTERS, bid.cluster), level = '', since = 0, heard_at = 0 }
  if tenure.uid and tenure.uid ~= bid.uid and tenure.since == 0 and is_fed_by_another(bid.cluster) then
    tenure.heard_at = now
  end
  local is_senior = bid.since > 0 and (not tenure.uid or bid.is_fresh and bid.since < tenure.since)
  if bid.uid ~= '' and bid.uid ~= tenure.uid and (is_senior or bid.outwaited == tenure.heard_at) then
    tenure = { uid = bid.uid, level = '', since = 0 }
  end
  local accepted, was_contested = bid.uid == tenure.uid, tenure.contested
  if accepted then
    -- Producers bring `since` back, so that it lasts through a flush.
    tenure.since = math.min(tenure.since > 0 and tenure.since or now, bid.since > 0 and bid.since or now)
    tenure.heard_at, tenure.contested = now, false
    if bid.level ~= '' then tenure.level = bid.level end
  elseif bid.uid ~= '' then
    tenure.contested = true
  end
  if tenure.uid then call('SET', tenure_key(bid.cluster), cmsgpack.pack(tenure)) end
  return {
    accepted and tenure.since or 0, was_contested and 1 or 0, tenure.heard_at,
    tenure.heard_at > now - LEASE and 1 or 0,
  }
end

local standings = {}
for i, bid in ipairs(args.bids) do standings[i] = judge(bid) end
return standings
