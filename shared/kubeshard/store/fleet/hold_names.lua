-- A producer says which cluster it has under each name, and gets a Standing for each Bid. A name
-- stays with the cluster that has had it longest, for as long as any producer reads that cluster.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')
local tenures = require('fleet.tenures')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

local function judge(bid)
  local tenure = tenures.load(bid.cluster) or { level = '', since = 0, heard_at = 0 }
  -- Producers bring `since` back, so a cluster keeps its seniority through a flush.
  local is_senior = bid.since > 0
    and (not tenure.uid or (bid.is_fresh and bid.since < tenure.since))
  if
    bid.uid ~= ''
    and bid.uid ~= tenure.uid
    and (is_senior or bid.outwaited == tenure.heard_at)
  then
    tenure = { uid = bid.uid, level = '', since = 0 }
  end
  local is_accepted, was_contested = bid.uid == tenure.uid, tenure.contested or false
  if is_accepted then
    tenure.since =
      math.min(tenure.since > 0 and tenure.since or now, bid.since > 0 and bid.since or now)
    tenure.heard_at, tenure.contested = now, false
    if bid.level ~= '' then tenure.level = bid.level end
  elseif bid.uid ~= '' then
    tenure.contested = true
  end
  if tenure.uid then tenures.save(bid.cluster, tenure) end
  call('ZADD', keys.NAMED, now, bid.cluster)
  return messages.Standing.new({
    since = is_accepted and tenure.since or 0,
    contested = was_contested,
    heard_at = tenure.heard_at,
    is_held = tenure.heard_at > now - timing.LEASE_MS,
  })
end

-- A cluster that has left is forgotten in a moment, unless another producer still has it.
for _, cluster in ipairs(args.departed) do
  call('ZADD', keys.NAMED, now - timing.ABANDONED_AFTER_MS + timing.UNWANTED_AFTER_MS, cluster)
end
local standings = {}
for i, bid in ipairs(args.bids) do
  standings[i] = judge(messages.Bid.read(bid))
end
local abandoned = call('ZRANGE', keys.NAMED, 0, now - timing.ABANDONED_AFTER_MS, 'BYSCORE')
for _, cluster in ipairs(abandoned) do
  call('HDEL', keys.TENURES, cluster)
  call('ZREM', keys.NAMED, cluster)
end
return standings
