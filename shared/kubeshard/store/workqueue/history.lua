-- How each key's last pass ended, and how many passes in a row have failed.
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local notices = require('messages')
local passes = require('history.passes')
local runtime = require('runtime')
local timers = require('workqueue.timers')

local call = redis.call

local history = {}

function history.note_pass(key, result, error_text)
  local subqueue, name = names.split_key(key)
  local last =
    messages.LastPass.new({ ended_at = runtime.now, result = result, error = error_text })
  call('HSET', keys.LAST_PASSES(subqueue), name, cmsgpack.pack(last))
end

-- For a pass that has failed in such a way that no Outcome of it could be applied.
function history.note_unreported_pass(key, result, error_text)
  history.note_pass(key, result, error_text)
  passes.add_unreported(key, result)
end

function history.count_failure(key) call('HINCRBY', keys.FAILURES, key, 1) end

function history.clear_failures(key)
  if call('HDEL', keys.FAILURES, key) == 1 then
    timers.cancel(timers.RETRY, key)
    runtime.notify(notices.Notice.new({
      kind = notices.KEY_RECOVERED,
      shard = names.shard_of(key),
      due = 0,
      key = key,
    }))
  end
end

return history
