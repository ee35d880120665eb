-- Enqueues keys at a person's request, which also ends any backoff, or a blamed key's wait.
local reasons = require('history.messages')
local requeues = require('workqueue.requeues')
local runtime = require('runtime')
local suspects = require('workqueue.suspects')

for _, key in ipairs(runtime.args.keys) do
  suspects.pardon(key)
  requeues.start_over(key, runtime.args.priority, reasons.REQUEUE)
end
