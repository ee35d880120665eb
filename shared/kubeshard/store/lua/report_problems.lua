-- uses: epoch
-- Replaces what a process wants `status` to show. It lapses unless it is renewed.
if #args.problems == 0 then return call('HDEL', PROBLEMS, args.process) end
return call('HSET', PROBLEMS, args.process, cmsgpack.pack({ now + LEASE, args.problems }))
