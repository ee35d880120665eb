-- uses: epoch
-- Counts an occurrence of a Kubernetes Event for all workers. Returns the count so far, or 0 if
-- its object has used up its allowance: 25 at once, then one every five minutes, as in client-go.
local BURST, REFILL, REMEMBERED = 25, 300000, 3600000
local hash = P .. 'events:' .. args.object
local state = call('HMGET', hash, 'full_at', args.event)
local full_at = math.max(tonumber(state[1]) or 0, now)
if full_at - now > (BURST - 1) * REFILL then
  -- Only events that have been sent are counted on, so that the hash stays small.
  if state[2] then call('HINCRBY', hash, args.event, 1) end
  return 0
end
call('HSET', hash, 'full_at', full_at + REFILL)
call('PEXPIRE', hash, math.max(REMEMBERED, full_at + REFILL - now))
return call('HINCRBY', hash, args.event, args.occurrences)
