-- uses: epoch
-- Replaces what a process wants `status` to show. It lapses unless it is renewed.
if #args.problems == 0 then return call('HDEL', PROBLEMS, args.process) end
call('HSET', PROBLEMS, args.process, cmsgpack.pack({ now + LEASE, args.problems }))
return call('PEXPIRE', PROBLEMS, LEASE) -- a process that ends does not take its problems back
