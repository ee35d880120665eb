-- What passes do just before they write to a cluster or call another service. This is the last
-- check of a lease. It also stores all that must not be lost if the worker dies right afterwards.
-- Returns, for each Act, whether its pass still holds its lease.
local echoes = require('workqueue.echoes')
local leases = require('workqueue.leases')
local messages = require('workqueue.messages')
local pending = require('expectations.pending')
local queue = require('workqueue.due')
local runtime = require('runtime')
local state = require('workqueue.state')
local triggers = require('history.triggers')

local function prepare(act)
  if not leases.is_held(act.key, act.token) then return false end
  if act.state then state.store(act.key, act.state) end
  for write, expectation in pairs(act.writes) do
    pending.record(act.key, write, expectation, act.priority)
  end
  if #act.echoes > 0 then echoes.expect(act.key, act.echoes) end
  for _, key in ipairs(act.enqueue) do
    queue.add(key, act.enqueue_priority, triggers.of_wake(act.key))
  end
  return true
end

local are_held = {}
for i, each in ipairs(runtime.args.acts) do
  are_held[i] = prepare(messages.Act.read(each))
end
return are_held
