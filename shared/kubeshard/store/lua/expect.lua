-- uses: epoch marks expectations
-- Records writes before they are sent. This is also the last check of the key's lease.
if call('HGET', HOLDERS, args.key) ~= args.token
  or tonumber(call('ZSCORE', LEASES, args.key)) <= now then
  return redis.error_reply('FENCED key')
end
for field, state in pairs(args.writes) do
  call('HSET', expected_hash(args.key), field, (now + EXPIRY) .. ' ' .. state)
end
return 1
