-- Begins a pause. It is a script so that it also works in a full Redis.
local keys = require('keys')
local runtime = require('runtime')

redis.call('HSETNX', keys.PAUSES, runtime.args.name, runtime.now)
