-- Returns a FiledKey for each of a subqueue's `names` that is unwell. Without `names`, it takes
-- the keys of `cause` from the rank `first` to `last`.
local index = require('unwell.index')
local keys = require('keys')
local messages = require('unwell.messages')
local passes = require('workqueue.messages')
local runtime = require('runtime')
local timers = require('workqueue.timers')

local args, call = runtime.args, redis.call
local subqueue = args.subqueue

local wanted = args.names
  or call('ZRANGE', keys.KEYS_OF_CAUSE(subqueue, args.cause), args.first, args.last)
local found = {}
for _, name in ipairs(wanted) do
  local key, filed = subqueue .. '\t' .. name, index.look_up(subqueue, name)
  local last = filed and call('HGET', keys.LAST_PASSES(subqueue), name)
  if filed then
    found[#found + 1] = messages.FiledKey.new({
      name = name,
      filed = messages.Filed.new(filed),
      error = last and passes.LastPass.read(cmsgpack.unpack(last)).error or '',
      retry_at = call('ZSCORE', keys.BLAMED, key) or timers.time_of(timers.RETRY, key),
    })
  end
end
return found
