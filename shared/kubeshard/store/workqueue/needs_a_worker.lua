-- Whether this partition has due keys, or a chore that only a worker's exchange does.
local keys = require('keys')
local messages = require('workqueue.messages')
local runtime = require('runtime')

local call = redis.call

-- A lease that is being renewed never comes this near its end. Workers that hear of a deadline so
-- early can be there on time.
local SOON = 3000

local places = { keys.REQUEUES, keys.FANOUTS }
for shard = 0, runtime.shard_count - 1 do
  table.insert(places, keys.DUE_SUBQUEUES(messages.FRESH, shard))
  table.insert(places, keys.DUE_SUBQUEUES(messages.BACKGROUND, shard))
end
return call('EXISTS', unpack(places)) > 0
  or call('ZCOUNT', keys.TIMERS, 0, runtime.now + SOON) > 0
  or call('ZCOUNT', keys.LEASES, 0, runtime.now + SOON) > 0
