-- uses: epoch cache followers kept
-- Goes in one transaction with a read of a key's objects. Returns 0 if the view is incomplete.
-- With a scope, it also asks the producers for the watch, and follows its objects.
if args.scope then
  if not holds_lease(args.key, args.token) then return redis.error_reply('FENCED key') end
  if call('HSETNX', REQUESTS, args.watch, cmsgpack.pack({ args.view, args.scope })) == 1 then requests_changed() end
  call('ZADD', ASKED, now, args.watch)
  follow(args.key, args.view .. '\t')
end
if call('SISMEMBER', COMPLETE, args.view) == 0 then return 0 end

-- Very many objects are read piece by piece, so what changes meanwhile is noted and read last.
local hash = related_hash(args.view, args.name)
if not args.reader or call('HLEN', hash) <= args.piece then return 1 end
call('HSET', READERS, args.reader, cmsgpack.pack({ hash, now + 2 * LEASE }))
return 2
