-- uses: epoch followers kept
-- Asks the producers for a watch, and follows its objects. Returns whether they are listed.
if not holds_lease(args.key, args.token) then return redis.error_reply('FENCED key') end
if call('HSETNX', REQUESTS, args.watch, cmsgpack.pack({ args.view, args.scope })) == 1 then
  call('ZADD', ASKED, now, args.watch)
  requests_changed()
end
follow(args.key, args.view .. '\t')
return call('SISMEMBER', COMPLETE, args.view)
