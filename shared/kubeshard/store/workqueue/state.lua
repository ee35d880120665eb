-- The state that a key keeps between its passes with `ctx.put`.
local epoch = require('epoch')
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local runtime = require('runtime')

local call = redis.call

local state = {}

-- Takes a StoredState, or nil to change nothing. All the states of a subqueue have one type, so a
-- state of a new type drops those of the old one.
function state.store(key, stored)
  if not stored then return end
  local given = messages.StoredState.read(stored)
  local subqueue, name = names.split_key(key)
  if call('HGET', keys.STATE_SHAPES, subqueue) ~= given.shape then
    call('UNLINK', keys.STATE(subqueue))
    call('HSET', keys.STATE_SHAPES, subqueue, given.shape)
  end
  if given.value == '' then
    call('HDEL', keys.STATE(subqueue), name)
  else
    call('HSET', keys.STATE(subqueue), name, given.value)
  end
end

-- Makes `ctx.after_stray` true: what the key's state says of other services may be out of date.
function state.distrust(key) call('HSET', keys.AFTER_STALE_PASS, key, '') end

-- Takes a worker's copy of a precious state, and stores it if Redis has just lost its data.
-- Returns false if a later pass has replaced or dropped the state, so that the copy can go.
function state.restore(key, copy)
  local subqueue, name = names.split_key(key)
  local stored = call('HGET', keys.STATE(subqueue), name)
  if stored or runtime.now >= epoch.claims_from then
    return stored == messages.StoredState.read(copy).value
  end
  state.store(key, copy)
  state.distrust(key) -- another worker may have replaced it just before the loss
  queue.add(key, messages.FRESH, reasons.RECOVERY)
  return true
end

return state
