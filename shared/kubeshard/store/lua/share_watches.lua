-- uses: epoch marks expectations cache echoes followers kept suspects finish purge clear_up
-- A producer's heartbeat: renews its lease, takes its share of the watches, and clears up.
-- Producers of one group want the same views.
local function forget(producer)
  call('HDEL', GROUPS, producer)
  call('HDEL', REPORTS, producer)
  return call('ZREM', PRODUCERS, producer)
end

if args.leaving then return forget(args.producer) end
for _, gone in ipairs(call('ZRANGE', PRODUCERS, 0, now, 'BYSCORE')) do forget(gone) end
if args.report then call('HSET', REPORTS, args.producer, now .. ' ' .. args.report) end
call('ZADD', PRODUCERS, now + LEASE, args.producer)
call('HSET', GROUPS, args.producer, args.group)
if now - (tonumber(meta[4]) or 0) < LEASE / 2 then call('HSET', META, 'alive_at', now) end

-- A producer takes nothing on the strength of an old list of requests.
end_unasked_watches()
local requests = call('HGET', META, 'requests') or ''
if requests ~= args.requests then return { 'requests', requests, call('HGETALL', REQUESTS) } end
local purging = clear_up()
save_sizes()

local groups, peers, rank, first = {}, 0, 0, args.producer
for _, producer in ipairs(call('ZRANGE', PRODUCERS, 0, -1)) do
  groups[producer] = call('HGET', GROUPS, producer)
  if groups[producer] == args.group then
    peers = peers + 1
    if producer < args.producer then rank = rank + 1 end
  end
  if producer < first then first = producer end
end

-- Those of these views that the watch's holder does not feed, and whether it feeds no others.
local function missing_from(watch, views)
  local fed, versions, missing = {}, {}, {}
  local stored = call('SMEMBERS', views_set(watch))
  for _, view in ipairs(stored) do fed[view], versions[lane_of(view)] = true, 1 end
  for _, view in ipairs(#stored > 0 and views or {}) do
    if not fed[view] then missing[#missing + 1] = { watch, view, versions[lane_of(view)] or 0 } end
  end
  return missing, #stored + #missing == #views
end

local share, mine, free, unfed = math.ceil((args.unbarred - rank) / peers), {}, {}, {}
for i, watch in ipairs(args.watches) do
  local token = call('HGET', FEEDERS, watch)
  local holder = token and string.match(token, '^[^/]*')
  local barred = args.barred[watch]
  if holder == args.producer and #mine < share and not barred then
    mine[#mine + 1] = { watch, token }
  elseif holder == args.producer then
    call('HDEL', FEEDERS, watch)
  elseif not (barred or groups[holder]) then
    free[#free + 1] = i
  elseif not barred and groups[holder] ~= args.group then
    local missing, covers_holder = missing_from(watch, args.views[i])
    -- A producer that feeds all that the holder does, and more, takes the watch from it.
    if #missing > 0 and covers_holder then table.insert(free, 1, i) end
    for _, each in ipairs(covers_holder and {} or missing) do unfed[#unfed + 1] = each end
  end
end
for i = 1, math.min(#free, share - #mine) do
  local watch, token = args.watches[free[i]], args.producer .. '/' .. args.beat
  call('HSET', FEEDERS, watch, token)
  mine[#mine + 1] = { watch, token }
  -- Even if its cluster is down, so that passes can run and find it incomplete.
  for _, view in ipairs(args.views[free[i]]) do
    call('SADD', views_set(watch), view)
    call('SADD', FED, view)
  end
end
for _, watch in ipairs(args.dropped) do
  if string.match(call('HGET', FEEDERS, watch) or '', '^[^/]*') == args.producer then call('HDEL', FEEDERS, watch) end
end
signal()
return { 'held', mine, unfed, first == args.producer and 1 or 0, purging and 1 or 0 }
