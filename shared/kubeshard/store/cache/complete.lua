-- Declares a watch's views complete at a checkpoint, and enqueues the keys that have waited for
-- that. The producer calls it again for as long as it returns true. So does one that takes the
-- watch over, in case its predecessor died in between.
local holder = require('cache.holder')
local keys = require('keys')
local parts = require('cache.parts')
local pending = require('expectations.pending')
local runtime = require('runtime')
local views = require('cache.views')

local args, call = runtime.args, redis.call

holder.verify()
local has_more = pending.settle(args.watch, args.next_position)
for _, view in ipairs(args.views) do
  if args.parts == 0 or parts.complete(args.watch, view, args.parts) then
    has_more = views.release_waiting(view, runtime.STEP) == runtime.STEP or has_more
    call('SADD', keys.COMPLETE, view)
    call('SADD', keys.LISTED, view)
  end
end
call('HSET', keys.POSITIONS, args.watch, args.next_position)
return has_more
