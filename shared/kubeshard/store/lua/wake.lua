-- uses: epoch marks
-- Makes keys due from outside, with their backoff starting over.
for _, key in ipairs(args.keys) do
  if call('HEXISTS', P .. 'failures', key) == 1 then call('HSET', P .. 'failures', key, 0) end
  mark(key, args.priority)
end
signal()
return 1
