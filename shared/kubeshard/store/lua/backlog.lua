-- uses: epoch marks
-- For each lane of one shard that has due keys: their number, and how long the first has waited.
local counts = {}
for _, priority in ipairs({ FRESH, BACKGROUND }) do
  for _, lane in ipairs(call('ZRANGE', lane_set(priority, args.shard), 0, -1)) do
    local count, oldest = 0, now
    for _, namespace in ipairs(call('ZRANGE', namespace_set(priority, args.shard, lane), 0, -1)) do
      local due = due_set(priority, args.shard, lane, namespace)
      count = count + call('ZCARD', due)
      oldest = math.min(oldest, call('ZRANGE', due, 0, 0, 'WITHSCORES')[2] or now)
    end
    if count > 0 then counts[#counts + 1] = { lane, count, now - oldest } end
  end
end
return counts
