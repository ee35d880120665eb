-- What a pass does just before it writes to a cluster or calls another service. This is the last
-- check of its lease. It also stores all that must not be lost if the worker dies right afterwards.
local echoes = require('workqueue.echoes')
local leases = require('workqueue.leases')
local pending = require('expectations.pending')
local queue = require('workqueue.due')
local runtime = require('runtime')
local state = require('workqueue.state')

local args = runtime.args

leases.require_held(args.key, args.token)
state.store(args.key, args.state)
for write, expectation in pairs(args.writes) do
  pending.record(args.key, write, expectation, args.priority)
end
echoes.expect(args.key, args.echoes)
for _, key in ipairs(args.enqueue) do
  queue.add(key, args.enqueue_priority)
end
