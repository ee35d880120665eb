-- Returns a SubqueueBacklog for each subqueue and priority that has due keys in one shard.
local keys = require('keys')
local messages = require('workqueue.messages')
local runtime = require('runtime')

local call, now, shard = redis.call, runtime.now, runtime.args.shard

local backlogs = {}
for _, priority in ipairs({ messages.FRESH, messages.BACKGROUND }) do
  for _, subqueue in ipairs(call('ZRANGE', keys.DUE_SUBQUEUES(priority, shard), 0, -1)) do
    local count, oldest = 0, now
    for _, namespace in
      ipairs(call('ZRANGE', keys.DUE_NAMESPACES(subqueue, priority, shard), 0, -1))
    do
      local due = keys.DUE(subqueue, priority, shard, namespace)
      count = count + call('ZCARD', due)
      oldest = math.min(oldest, call('ZRANGE', due, 0, 0, 'WITHSCORES')[2] or now)
    end
    if count > 0 then
      backlogs[#backlogs + 1] =
        messages.SubqueueBacklog.new({ subqueue = subqueue, due = count, waited_ms = now - oldest })
    end
  end
end
return backlogs
