-- Notes how many of a controller's permits a worker holds and wants, and returns how many it may
-- use. That is its fair part, as far as the others have given that up.
local keys = require('keys')
local permits = require('fleet.permits')
local runtime = require('runtime')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

local TURN_MS = 1000

local key, demand = keys.PERMITS(args.controller), permits.Demand.read(args.demand)
if demand.held == 0 and demand.wanted == 0 then
  call('HDEL', key, args.worker)
  return 0
end

local own = { in_line_since = runtime.microseconds, turn_ends_at = 0 }
local workers, free, stored = {}, demand.limit, call('HGETALL', key)
for i = 1, #stored, 2 do
  local each = permits.Holding.read(cmsgpack.unpack(stored[i + 1]))
  if each.expires_at <= now then
    call('HDEL', key, stored[i])
  elseif stored[i] == args.worker then
    own = each
  else
    workers[#workers + 1], free = each, free - each.held
  end
end
own.wanted, workers[#workers + 1] = demand.wanted, own
if own.turn_ends_at > 0 and own.turn_ends_at <= now then
  own.in_line_since, own.turn_ends_at = runtime.microseconds, 0
end

-- Workers that want less than an equal part get what they want, and the rest share what is left.
local function fair_part()
  table.sort(workers, function(a, b) return a.wanted < b.wanted end)
  local left, first = demand.limit, 1
  while workers[first].wanted * (#workers - first + 1) <= left do
    if workers[first] == own then return own.wanted end
    left, first = left - workers[first].wanted, first + 1
  end
  local sharing, ahead = #workers - first + 1, 0
  for i = first, #workers do
    if workers[i].in_line_since < own.in_line_since then ahead = ahead + 1 end
  end
  return math.floor(left / sharing) + (ahead < left % sharing and 1 or 0)
end

local part = fair_part()
local granted = math.max(0, math.min(part, free))
if granted > 0 and granted == part and own.turn_ends_at == 0 then
  own.turn_ends_at = now + TURN_MS
end
own.held, own.expires_at = math.max(demand.held, granted), now + timing.LEASE_MS
call('HSET', key, args.worker, cmsgpack.pack(permits.Holding.new(own)))
call('PEXPIRE', key, timing.LEASE_MS)
return granted
