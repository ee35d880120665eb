-- Takes a place in each Window of a rate limit and returns 0, or else returns the milliseconds to
-- wait. With `pause_ms`, it instead closes the limit for that long.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')

local args, call, now = runtime.args, redis.call, runtime.now

-- In the list of times, the newest comes first.
local times, paused = keys.LIMIT(args.name), keys.LIMIT_PAUSED(args.name)
local wait, longest_span = math.max(0, call('PTTL', paused)), 0

if args.pause_ms then
  if args.pause_ms > wait then call('SET', paused, 1, 'PX', args.pause_ms) end
  return 0
end

for _, each in ipairs(args.windows) do
  local window = messages.Window.read(each)
  local oldest = call('LINDEX', times, window.most - 1)
  if oldest then wait = math.max(wait, oldest + window.span_ms - now) end
  longest_span = math.max(longest_span, window.span_ms)
end
if wait > 0 then return wait end

call('LPUSH', times, now)
-- Removing up to two old times for each new one lets the list shrink after a busy hour.
for _ = 1, 2 do
  if call('LINDEX', times, -1) + longest_span < now then call('RPOP', times) end
end
call('PEXPIRE', times, longest_span)
return 0
