-- Asks the workers to run all the keys of these subqueues again. With `pardon`, that includes keys
-- that are paused for killing workers. Returns a Requeued for each subqueue that a producer has.
local keys = require('keys')
local messages = require('workqueue.messages')
local requeues = require('workqueue.requeues')
local runtime = require('runtime')
local suspects = require('workqueue.suspects')

local call = redis.call

local found = {}
for _, subqueue in ipairs(runtime.args.subqueues) do
  if call('ZSCORE', keys.SCOPES, subqueue) then
    requeues.request(subqueue, runtime.args.trigger)
    if runtime.args.pardon then suspects.pardon_subqueue(subqueue) end
    found[#found + 1] = messages.Requeued.new({
      subqueue = subqueue,
      keys = call('HLEN', keys.LAST_PASSES(subqueue)),
    })
  end
end
return found
