-- Counts an occurrence of a Kubernetes Event. Returns its count so far, or 0 if it is not to be
-- sent. As in client-go, an object gets a burst of 25 Events for each reason, and then one every
-- five minutes.
local keys = require('keys')
local runtime = require('runtime')

local args, call, now = runtime.args, redis.call, runtime.now

local BURST, REFILL, REMEMBERED = 25, 300000, 3600000

local counts = keys.EVENT_COUNTS(args.key)
-- A key can outlive any number of objects. If the hash starts over, the sender takes each count
-- from the stored Event.
if call('HLEN', counts) > 2 * runtime.STEP then call('DEL', counts) end
local refilled_at, count = unpack(call('HMGET', counts, args.source, args.event))
if args.once and count then return 0 end

-- The rate limit is kept as the time at which the whole burst will be available again.
refilled_at = math.max(tonumber(refilled_at) or 0, now)
if refilled_at - now > (BURST - 1) * REFILL then
  -- Only Events that have been sent before go on being counted, so that the hash stays small.
  if count then call('HINCRBY', counts, args.event, 1) end
  return 0
end
call('HSET', counts, args.source, refilled_at + REFILL)
call('PEXPIRE', counts, math.max(REMEMBERED, refilled_at + REFILL - now, call('PTTL', counts)))
return call('HINCRBY', counts, args.event, args.occurrences)
