-- Only the producer that holds a watch may write its views.
local keys = require('keys')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

local holder = {}

-- Ends the script with FENCED if the caller has lost the watch. It also does if the caller is wrong
-- about the watch's position, as it is when the reply to its last call was lost.
function holder.verify()
  if
    call('HGET', keys.WATCH_HOLDERS, args.watch) ~= args.token
    or (args.position and (call('HGET', keys.POSITIONS, args.watch) or '') ~= args.position)
  then
    runtime.refuse('FENCED watch')
  end
end

return holder
