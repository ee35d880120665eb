-- The check of a daemon's lease before it writes to a cluster or calls another service. It also
-- enqueues the keys of `ctx.wake`.
local holders = require('daemons.holders')
local names = require('names')
local queue = require('workqueue.due')
local runtime = require('runtime')
local triggers = require('history.triggers')

local args = runtime.args

local subqueue, object = names.split_key(args.key)
if
  not (holders.token_of(subqueue, object) == args.token and holders.live(subqueue, args.token))
then
  return false
end
for _, key in ipairs(args.enqueue) do
  queue.add(key, args.priority, triggers.of_wake(args.key))
end
return true
