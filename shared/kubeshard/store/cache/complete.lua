-- Declares a watch's views complete at a checkpoint, and enqueues the keys that have waited for
-- that. The producer calls it again for as long as it returns true. So does one that takes the
-- watch over, in case its predecessor died in between.
local holder = require('cache.holder')
local keys = require('keys')
local pending = require('expectations.pending')
local queue = require('workqueue.due')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

holder.verify()
local has_more = pending.settle(args.watch, args.next_position)
for _, view in ipairs(args.views) do
  local waiting = call('ZRANGE', keys.WAITING(view), 0, runtime.STEP - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    local key, priority = waiting[i], tonumber(waiting[i + 1])
    queue.add(key, priority)
    call('ZREM', keys.WAITING(view), key)
  end
  has_more = has_more or #waiting == 2 * runtime.STEP
  call('SADD', keys.COMPLETE, view)
  call('SADD', keys.LISTED, view)
end
call('HSET', keys.POSITIONS, args.watch, args.next_position)
return has_more
