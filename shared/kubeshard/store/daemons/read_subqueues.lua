-- Counts the daemons of each subqueue, for `status`.
local holders = require('daemons.holders')
local keys = require('keys')
local messages = require('daemons.messages')
local runtime = require('runtime')

local call = redis.call

local function describe(subqueue, served_at)
  local shares, failures = {}, {}
  for token, holder in pairs(holders.all(subqueue)) do
    if holder.is_live then
      local daemons = holders.count_held(subqueue, token)
      table.insert(shares, messages.Share.new({ worker = holder.worker, daemons = daemons }))
    end
  end
  local failing = keys.FAILING_DAEMONS(subqueue)
  local some = call('HRANDFIELD', failing, messages.MOST_FAILURES_NAMED, 'WITHVALUES')
  for i = 1, #some, 2 do
    table.insert(failures, messages.Failure.new({ full_name = some[i], error = some[i + 1] }))
  end
  return messages.SubqueueDaemons.new({
    subqueue = subqueue,
    total = call('ZCARD', keys.DAEMONS(subqueue)),
    shares = shares,
    unserved_ms = runtime.now - served_at,
    failing = call('HLEN', failing),
    failures = failures,
    ended = call('SCARD', keys.ENDED_DAEMONS(subqueue)),
  })
end

local found, stored = {}, call('HGETALL', keys.DAEMON_SUBQUEUES)
for i = 1, #stored, 2 do
  table.insert(found, describe(stored[i], stored[i + 1]))
end
return found
