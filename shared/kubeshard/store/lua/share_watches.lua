-- uses: epoch marks expectations cache clear_up
-- A producer's heartbeat: renews its lease, takes its share of the watches, and clears up.
-- A producer is named 'group.id', where producers of one group want the same views.
local CLUSTERS_SEEN = P .. 'clusters_seen'

if args.leaving then return call('ZREM', PRODUCERS, args.producer) end
call('ZREMRANGEBYSCORE', PRODUCERS, 0, now)
call('ZADD', PRODUCERS, now + LEASE, args.producer)
clear_up()

local alive, peers, first = {}, 0, args.producer
local group = string.match(args.producer, '^[^.]*')
for _, producer in ipairs(call('ZRANGE', PRODUCERS, 0, -1)) do
  alive[producer] = true
  if string.match(producer, '^[^.]*') == group then peers = peers + 1 end
  if producer < first then first = producer end
end

local share, mine, free, unfed, held = math.ceil(#args.watches / peers), {}, {}, {}, 0
for i, watch in ipairs(args.watches) do
  local token = call('HGET', FEEDERS, watch)
  local holder = token and string.match(token, '^[^/]*')
  if holder == args.producer and held < share then
    held = held + 1
    mine[held] = { watch, token }
  elseif holder == args.producer then
    call('HDEL', FEEDERS, watch)
  elseif not alive[holder] then
    free[#free + 1] = watch
  elseif string.match(holder, '^[^.]*') ~= group and call('EXISTS', views_set(watch)) == 1 then
    for _, view in ipairs(args.views[i]) do
      if call('SISMEMBER', views_set(watch), view) == 0 then unfed[#unfed + 1] = view end
    end
  end
end
for i = 1, math.min(#free, share - held) do
  local token = args.producer .. '/' .. args.beat
  call('HSET', FEEDERS, free[i], token)
  mine[#mine + 1] = { free[i], token }
end
for _, cluster in ipairs(args.clusters) do call('ZADD', CLUSTERS_SEEN, now, cluster) end
signal()
return { mine, unfed, first == args.producer and 1 or 0 }
