-- uses: epoch
-- Takes a place in each sliding window and returns 0, or returns the milliseconds to wait.
local sent, paused = P .. 'limit:' .. args.name, P .. 'limit_paused:' .. args.name
local wait, longest = math.max(0, call('PTTL', paused)), 0

if args.pause then
  if args.pause > wait then call('SET', paused, 1, 'PX', args.pause) end
  return 0
end

for _, window in ipairs(args.windows) do
  local span, most = unpack(window)
  local oldest = call('LINDEX', sent, most - 1) -- the list holds times, the newest first
  if oldest then wait = math.max(wait, oldest + span - now) end
  longest = math.max(longest, span)
end
if wait > 0 then return wait end
call('LPUSH', sent, now)
for _ = 1, 2 do
  if call('LINDEX', sent, -1) + longest < now then call('RPOP', sent) end
end
call('PEXPIRE', sent, longest)
return 0
