-- uses: epoch
-- Counts an occurrence of a Kubernetes Event for all workers. Returns the count so far, or 0 if
-- it is not to be sent. For each reason an object gets 25 at once, then one every five minutes.
local BURST, REFILL, REMEMBERED = 25, 300000, 3600000
local hash = P .. 'events:' .. args.key
if args.unsent then return call('HDEL', hash, args.event) end
-- A key can outlive any number of objects. The counts then carry on from the Events' own.
if call('HLEN', hash) > 2 * STEP then call('DEL', hash) end
local state = call('HMGET', hash, args.reason, args.event)
if args.once and state[2] then return 0 end
local full_at = math.max(tonumber(state[1]) or 0, now)
if full_at - now > (BURST - 1) * REFILL then
  -- Only events that have been sent are counted on, so that the hash stays small.
  if state[2] then call('HINCRBY', hash, args.event, 1) end
  return 0
end
call('HSET', hash, args.reason, full_at + REFILL)
call('PEXPIRE', hash, math.max(REMEMBERED, full_at + REFILL - now, call('PTTL', hash)))
return call('HINCRBY', hash, args.event, args.occurrences)
