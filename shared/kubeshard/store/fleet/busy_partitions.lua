-- Adds the `busy` partitions to those that need a worker, and returns all of those.
local keys = require('keys')
local runtime = require('runtime')

local call, now = redis.call, runtime.now

local LISTED_FOR = 2000

for _, prefix in ipairs(runtime.args.busy) do
  call('ZADD', keys.BUSY_PARTITIONS, now, prefix)
end
call('ZREMRANGEBYSCORE', keys.BUSY_PARTITIONS, 0, now - LISTED_FOR)
return call('ZRANGE', keys.BUSY_PARTITIONS, 0, -1)
