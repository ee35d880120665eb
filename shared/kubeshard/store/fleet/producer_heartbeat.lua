-- Keeps a producer among the live ones, or with `leaving` removes it. Returns the LiveProducers.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

local function remove(producer)
  call('HDEL', keys.PRODUCER_GROUPS, producer)
  call('HDEL', keys.PRODUCER_REPORTS, producer)
  call('ZREM', keys.PRODUCERS, producer)
end

if args.leaving then return remove(args.producer) end
call('ZADD', keys.PRODUCERS, now + timing.LEASE_MS, args.producer)
call('HSET', keys.PRODUCER_GROUPS, args.producer, args.group)
if args.report then
  call(
    'HSET',
    keys.PRODUCER_REPORTS,
    args.producer,
    cmsgpack.pack(messages.Report.new({ made_at = now, watches = args.report }))
  )
end
for _, dead in ipairs(call('ZRANGE', keys.PRODUCERS, 0, now, 'BYSCORE')) do
  remove(dead)
end

local live = call('ZRANGE', keys.PRODUCERS, 0, -1)
for i, name in ipairs(live) do
  live[i] =
    messages.LiveProducer.new({ name = name, group = call('HGET', keys.PRODUCER_GROUPS, name) })
end
return live
