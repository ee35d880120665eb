-- Keeps a worker among the live ones, or with `leaving` marks it as gone. Returns a Heartbeat,
-- which names the workers that have gone. They stay here until some worker has acted on their
-- going.
local activity = require('fleet.activity')
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

local LEFT = 0 -- as a worker's score; it is always in the past

-- While Redis was away no worker could call, so they all get a moment to do that.
local heard_at = tonumber(call('SET', keys.WORKERS_HEARD_AT, now, 'GET'))
if now - (heard_at or now) > timing.LEASE_MS / 2 then
  for _, worker in ipairs(call('ZRANGE', keys.WORKERS, '(' .. LEFT, '+inf', 'BYSCORE')) do
    call('ZADD', keys.WORKERS, 'GT', now + timing.RECONNECT_MS, worker)
  end
end

local joined_at = args.joined_at or runtime.microseconds
local registration = messages.Registration.new({
  worker = args.worker,
  joined_at = joined_at,
  heard_at = now,
  has_left = args.leaving,
  details = args.details,
})
call('HSET', keys.MEMBERS, args.worker, cmsgpack.pack(registration))
call('ZADD', keys.WORKERS, args.leaving and LEFT or now + timing.LEASE_MS, args.worker)
if args.tally then activity.add(args.tally) end

local function registrations(from, to)
  local found = call('ZRANGE', keys.WORKERS, from, to, 'BYSCORE')
  for i, worker in ipairs(found) do
    found[i] = cmsgpack.unpack(call('HGET', keys.MEMBERS, worker))
  end
  return found
end

local departed = registrations(LEFT, now)
return messages.Heartbeat.new({
  joined_at = joined_at,
  has_producer = call('ZCOUNT', keys.PRODUCERS, now, '+inf') > 0,
  is_first = not heard_at,
  departed = departed,
  live = #departed > 0 and registrations('(' .. now, '+inf') or {},
})
