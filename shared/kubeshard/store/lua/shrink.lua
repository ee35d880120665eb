-- uses: epoch marks cache followers rouse evict
-- Takes the place of `ingest` in a listing while Redis is full. It stores nothing: it drops the
-- objects that have become smaller, and stamps the others so that the sweep drops only deleted ones.
if fenced() then return redis.error_reply('FENCED watch') end
for object, size in pairs(args.sizes) do
  local record = call('HGET', records_hash(args.view), object)
  local name = keys_of(record)[1]
  if name and size < call('HSTRLEN', related_hash(args.view, name), object) then
    evict(args.view, args.lane, args.each, object, record)
  elseif record then
    call('HSET', records_hash(args.view), object, args.stamp .. string.sub(record, 5))
  end
end
save_sizes()
return 1
