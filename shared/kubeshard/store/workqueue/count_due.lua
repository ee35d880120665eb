-- Returns a BacklogPage, with a SubqueueBacklog for each shard, priority and subqueue that has due
-- keys. It begins at `shard` and `priority`, with the subqueues whose names come after `after`.
local keys = require('keys')
local messages = require('workqueue.messages')
local runtime = require('runtime')

local args, call, now = runtime.args, redis.call, runtime.now

local backlogs, work = {}, 0

local function count_subqueue(subqueue, priority, shard)
  local count, oldest = 0, now
  local namespaces = call('ZRANGE', keys.DUE_NAMESPACES(subqueue, priority, shard), 0, -1)
  local before_namespace = keys.DUE(subqueue, priority, shard, '') -- Lua formats numbers slowly
  for _, namespace in ipairs(namespaces) do
    local due = before_namespace .. namespace
    count = count + call('ZCARD', due)
    oldest = math.min(oldest, call('ZRANGE', due, '0', '0', 'WITHSCORES')[2] or now)
  end
  work = work + 1 + #namespaces
  if count > 0 then
    backlogs[#backlogs + 1] = messages.SubqueueBacklog.new({
      shard = shard,
      subqueue = subqueue,
      due = count,
      waited_ms = now - oldest,
    })
  end
end

local first_priority, after = args.priority, args.after
for shard = args.shard, runtime.shard_count - 1 do
  for priority = first_priority, messages.BACKGROUND do
    -- Their order in Redis changes with every claim, so a later call could not continue by it.
    local subqueues = call('ZRANGE', keys.DUE_SUBQUEUES(priority, shard), 0, -1)
    table.sort(subqueues)
    for _, subqueue in ipairs(subqueues) do
      if subqueue > after then count_subqueue(subqueue, priority, shard) end
      if work >= runtime.STEP then
        local rest =
          messages.BacklogCursor.new({ shard = shard, priority = priority, after = subqueue })
        return messages.BacklogPage.new({ backlogs = backlogs, rest = rest })
      end
    end
    after = ''
  end
  first_priority = messages.FRESH
end
return messages.BacklogPage.new({ backlogs = backlogs, rest = false })
