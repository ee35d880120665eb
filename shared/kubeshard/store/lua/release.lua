-- uses: epoch marks expectations cache
-- Declares a watch's views complete at a checkpoint, and lets go some of the keys that waited for
-- that. Repeated until it returns 0, also by a producer that takes the watch over.
if fenced() then return redis.error_reply('FENCED watch') end
local more = settle(args.watch, args.next_position)
for _, view in ipairs(args.views) do
  local waiting = call('ZRANGE', waiting_set(view), 0, STEP - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    mark(waiting[i], waiting[i + 1])
    call('ZREM', waiting_set(view), waiting[i])
  end
  more = more or #waiting == 2 * STEP
  call('SADD', COMPLETE, view)
  call('SADD', LISTED, view)
end
call('HSET', POSITIONS, args.watch, args.next_position)
signal()
return more and 1 or 0
