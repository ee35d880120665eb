-- Keeps an error in our own Lua to the one key that caused it. Otherwise a worker would send the
-- same batch again and again, and none of the keys in it could ever finish.
local history = require('workqueue.history')
local keys = require('keys')
local messages = require('workqueue.messages')
local runtime = require('runtime')
local timers = require('workqueue.timers')
local troubles = require('unwell.messages')
local unwell = require('unwell.index')

local call = redis.call

local RETRY_AFTER = 10000

local isolation = { bugs = {} }

-- Runs `work(key, ...)`. If that raises an error, the key counts as failed and is retried later.
function isolation.run(work, key, ...)
  local succeeded, problem = pcall(work, key, ...)
  if succeeded then return end
  problem = type(problem) == 'table' and problem.err or tostring(problem)
  table.insert(isolation.bugs, messages.KeyBug.new({ key = key, error = problem }))
  call('HDEL', keys.LEASE_HOLDERS, key)
  call('HDEL', keys.VOIDED_HOLDERS, key)
  call('ZREM', keys.LEASES, key)
  call('ZREM', keys.DIRTY, key)
  timers.set(timers.RETRY, key, runtime.now + RETRY_AFTER)
  pcall(history.count_failure, key)
  local cause = 'This is a bug in kubeshard: a Redis script failed (' .. problem .. ').'
  pcall(history.note_unreported_pass, key, 'error', cause)
  pcall(unwell.file, key, troubles.FAILING, cause, '')
end

return isolation
