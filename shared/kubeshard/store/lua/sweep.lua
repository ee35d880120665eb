-- uses: epoch marks cache followers rouse evict
-- After a listing's last page: drops some of the objects that it did not see. Returns the cursor.
if fenced() then return redis.error_reply('FENCED watch') end
local scan = call('HSCAN', records_hash(args.view), args.cursor, 'COUNT', 2 * STEP)
local records = scan[2]
for i = 1, #records, 2 do
  if string.sub(records[i + 1], 1, 4) ~= args.stamp then
    evict(args.view, args.lane, args.each, records[i], records[i + 1])
  end
end
save_sizes()
return scan[1]
