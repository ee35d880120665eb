-- uses: epoch marks expectations cache echoes kept
-- What a pass does before it acts outside: the last check of its lease. It also stores the key's
-- record, notes the writes that are about to be sent, and wakes other keys.
if not holds_lease(args.key, args.token) then return redis.error_reply('FENCED key') end
keep(args.key, unpack(args.record))
for field, state in pairs(args.writes) do record_write(args.key, field, args.own_priority, state) end
expect_echoes(args.key, args.echoes)
for _, key in ipairs(args.wake) do mark(key, args.priority) end
signal()
return 1
