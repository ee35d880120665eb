-- uses: epoch marks
-- The number of due keys in each lane of one shard.
local counts = {}
for _, priority in ipairs({ FRESH, BACKGROUND }) do
  for _, lane in ipairs(call('ZRANGE', lane_set(priority, args.shard), 0, -1)) do
    counts[#counts + 1] = { lane, call('ZCARD', due_set(priority, args.shard, lane)) }
  end
end
return counts
