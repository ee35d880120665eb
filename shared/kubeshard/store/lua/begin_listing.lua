-- uses: epoch marks expectations cache
-- Makes a watch's views unreadable until a listing has replaced them. Repeated until it returns 0.
if fenced() then return redis.error_reply('FENCED watch') end
for _, view in ipairs(args.views) do
  call('SREM', COMPLETE, view)
  call('UNLINK', unkeyed_hash(view))
end
call('HSET', POSITIONS, args.watch, args.next_position)
-- The listing will show every write answered so far, even if versions have gone backwards.
local more = settle(args.watch)
signal()
return more and 1 or 0
