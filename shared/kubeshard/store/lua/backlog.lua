-- uses: epoch marks
-- For each lane of one shard that has due keys: their number, and how long the first has waited.
local counts = {}
for _, priority in ipairs({ FRESH, BACKGROUND }) do
  for _, lane in ipairs(call('ZRANGE', lane_set(priority, args.shard), 0, -1)) do
    local due = due_set(priority, args.shard, lane)
    local since = call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
    if since then counts[#counts + 1] = { lane, call('ZCARD', due), now - since } end
  end
end
return counts
