-- uses: epoch marks followers rouse
-- The operations of reply_cache.py. An entry expires through its TTL, so none outlives its use.
local DUE = P .. 'replies_due:' .. args.cluster .. '\t' -- entry -> when it is refreshed, or a refusal ends
local entry = args.entry

if args.action == 'claim' then
  entry = call('ZRANGE', DUE, 0, '(' .. now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not entry then return 0 end
end

local subject = args.cluster .. '\t' .. entry
local hash, asking = P .. 'reply:' .. subject, P .. 'asking:' .. subject
local value, refused = unpack(call('HMGET', hash, 'value', 'refused'))

local function wake_followers()
  rouse(subject, BACKGROUND)
  signal()
end

local function keep()
  call('HSET', hash, 'value', args.value, 'refused', args.refused and 1 or 0)
  call('ZADD', DUE, now + args.due_in, entry)
  if args.refused then call('PEXPIRE', hash, args.due_in) end
end

-- The value; or 1 if the caller is to ask the API server, and 0 while another does.
if args.action == 'get' then
  follow(args.follower, subject)
  if not value then return call('SET', asking, 1, 'NX', 'PX', args.patience) and 1 or 0 end
  if refused == '0' then call('PEXPIRE', hash, args.lifetime) end
  return value
end

-- The first writer wins, and its value is returned.
if args.action == 'insert' then
  if not value then
    keep()
    if not args.refused then call('PEXPIRE', hash, args.lifetime) end
  end
  call('DEL', asking)
  return value or args.value
end

if args.action == 'abandon' then return call('DEL', asking) end

-- An entry that the caller is to refresh; or 1 for one that has expired, whose followers read anew.
if args.action == 'claim' then
  if refused == '0' then
    call('ZADD', DUE, now + args.retry, entry)
    return entry
  end
  call('DEL', hash)
  call('ZREM', DUE, entry)
  wake_followers()
  return 1
end

-- A refresh does not bring back an entry that has gone meanwhile.
if value then
  keep()
  if value ~= args.value then wake_followers() end
end
return 1
