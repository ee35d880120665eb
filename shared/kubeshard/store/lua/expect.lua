-- uses: epoch marks expectations
-- Records a write before it is sent. This is also the last check of the key's lease.
if call('HGET', HOLDERS, args.key) ~= args.token
  or tonumber(call('ZSCORE', LEASES, args.key)) <= now then
  return redis.error_reply('FENCED key')
end
return call('HSET', expected_hash(args.key), args.field, (now + EXPIRY) .. ' ')
