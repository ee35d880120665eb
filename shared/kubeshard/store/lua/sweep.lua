-- uses: epoch marks cache followers rouse
-- After a listing's last page: drops some of the objects that it did not see. Returns the cursor.
if fenced() then return redis.error_reply('FENCED watch') end
local scan = call('HSCAN', records_hash(args.view), args.cursor, 'COUNT', 2 * STEP)
local records = scan[2]
for i = 1, #records, 2 do
  if string.sub(records[i + 1], 1, 4) ~= args.stamp then
    for _, name in ipairs(keys_of(records[i + 1])) do
      wake_name(args.view, args.lane, name, FRESH, true)
    end
    if args.each ~= '' then wake_for(args.view, args.each .. records[i], FRESH, true) end
    drop_object(args.view, records[i], records[i + 1])
  end
end
return scan[1]
