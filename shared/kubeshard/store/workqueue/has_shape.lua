-- Whether a subqueue's key states are of the type that the caller would decode them as.
local keys = require('keys')
local runtime = require('runtime')

return redis.call('HGET', keys.STATE_SHAPES, runtime.args.subqueue) == runtime.args.shape
