-- uses: epoch marks expectations cache echoes followers kept suspects finish
-- Makes keys due at a person's request.
for _, key in ipairs(args.keys) do
  pardon(key)
  start_over(key, args.priority)
end
signal()
return 1
