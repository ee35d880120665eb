-- Removes workers that have gone, unless they were only paused and have called again meanwhile.
local keys = require('keys')
local runtime = require('runtime')

local call = redis.call

for _, worker in ipairs(runtime.args.workers) do
  if (tonumber(call('ZSCORE', keys.WORKERS, worker)) or 0) <= runtime.now then
    call('ZREM', keys.WORKERS, worker)
    call('HDEL', keys.MEMBERS, worker)
  end
end
