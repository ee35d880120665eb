-- The actions of OwnerCache in cache.py, which says what each does. A cached reply expires through
-- its TTL, so none outlives its use.
local keys = require('keys')
local messages = require('owners.messages')
local priorities = require('workqueue.messages')
local reasons = require('history.messages')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')

local args, call, now = runtime.args, redis.call, runtime.now

local due = keys.REPLIES_DUE(args.cluster)
local entry = args.entry or call('ZRANGE', due, 0, '(' .. now, 'BYSCORE', 'LIMIT', 0, 1)[1]
if not entry then return false end

local topic = args.cluster .. '\t' .. entry
local reply, lock = keys.REPLY(topic), keys.REPLY_LOCK(topic)
local value, is_error = unpack(call('HMGET', reply, 'value', 'is_error'))
local is_success = is_error == '0'

-- A 403 or 404 is not refreshed. It expires when it would be due.
local function store()
  call('HSET', reply, 'value', args.value, 'is_error', args.is_error and 1 or 0)
  call('ZADD', due, now + args.due_in_ms, entry)
  if args.is_error then call('PEXPIRE', reply, args.due_in_ms) end
end

if args.action == messages.GET then
  subscriptions.add(args.subscriber, topic)
  if is_success then call('PEXPIRE', reply, args.lifetime_ms) end
  return messages.Lookup.new({
    value = value,
    must_ask = not value and call('SET', lock, 1, 'NX', 'PX', args.lock_ms) ~= false,
  })
elseif args.action == messages.INSERT then
  if not value then
    store()
    if not args.is_error then call('PEXPIRE', reply, args.lifetime_ms) end
  end
  call('DEL', lock)
  return value or args.value
elseif args.action == messages.ABANDON then
  call('DEL', lock)
elseif args.action == messages.CLAIM_DUE then
  if is_success then
    call('ZADD', due, now + args.retry_ms, entry)
  else
    call('DEL', reply)
    call('ZREM', due, entry)
    subscriptions.publish(topic, priorities.BACKGROUND, reasons.OWNER_CHANGED)
  end
  return messages.DueReply.new({ entry = entry, needs_refresh = is_success })
elseif args.action == messages.REFRESH and value then
  store()
  if value ~= args.value then
    subscriptions.publish(topic, priorities.BACKGROUND, reasons.OWNER_CHANGED)
  end
end
