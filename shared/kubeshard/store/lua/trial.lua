-- uses: epoch marks expectations suspects kept
-- Notes what a suspect's objects and code look like, and with `begins` that its pass starts now.
-- `beside` are the other suspects that are running on the same worker.
if not holds_lease(args.key, args.token) then return redis.error_reply('FENCED key') end
local suspect = load_suspect(args.key)
if not suspect then return 0 end
suspect.inputs, suspect.is_news = args.inputs, false
if args.begins then
  suspect.trial, suspect.alone = args.token, #args.beside == 0
  call('ZADD', BLAMED, 'XX', now, args.key)
end
save_suspect(args.key, suspect)
for _, key in ipairs(args.beside) do
  local other = load_suspect(key)
  if other then
    other.alone = false
    save_suspect(key, other)
  end
end
return 1
