-- Enqueues keys. As in client-go's work queue, a key is either due or leased, never both, and it is
-- due at most once. One that is enqueued during its pass is dirty, and falls due when the pass
-- ends.
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local reasons = require('history.messages')
local runtime = require('runtime')
local signals = require('workqueue.signals')
local triggers = require('history.triggers')

local call = redis.call
local FRESH, BACKGROUND = messages.FRESH, messages.BACKGROUND

local queue = {}

-- Returns the key's subqueue, shard and namespace, which say where it is while it is due.
local function place_of(key)
  local subqueue, name = names.split_key(key)
  return subqueue, names.shard_of(key), names.namespace_of(name)
end

local function make_due(key, priority, subqueue, shard, namespace)
  if call('ZADD', keys.DUE(subqueue, priority, shard, namespace), 'NX', runtime.now, key) == 1 then
    local line = keys.DUE_NAMESPACES(subqueue, priority, shard)
    local is_first = call('ZADD', line, 'NX', runtime.microseconds, namespace) == 1
      and call('ZADD', keys.DUE_SUBQUEUES(priority, shard), 'NX', 0, subqueue) == 1
    -- A background key behind others needs no signal: the worker that takes those will find it.
    if is_first or priority == FRESH then
      signals.note(line, subqueue, priority, shard, namespace)
    end
  end
end

-- Enqueues a key. history/messages.py says what a trigger is.
function queue.add(key, priority, trigger)
  -- Every due key has a trigger, so one that had none is not due with the other priority either.
  local may_be_due = triggers.note(key, trigger)
  if call('ZSCORE', keys.LEASES, key) then
    call('ZADD', keys.DIRTY, 'LT', priority, key)
    return
  end
  local subqueue, shard, namespace = place_of(key)
  if may_be_due and priority == FRESH then
    call('ZREM', keys.DUE(subqueue, BACKGROUND, shard, namespace), key)
  elseif may_be_due and call('ZSCORE', keys.DUE(subqueue, FRESH, shard, namespace), key) then
    return
  end
  make_due(key, priority, subqueue, shard, namespace)
end

-- Enqueues a key that was held back. It keeps the trigger that it has.
function queue.put_back(key, priority) queue.add(key, priority, reasons.UNKNOWN) end

-- Enqueues a dirty key whose lease has just ended. It has a trigger already, and cannot be due.
function queue.add_dirty(key, priority) make_due(key, priority, place_of(key)) end

-- Enqueues a key once the view's listing has ended.
function queue.add_when_complete(view, key, priority)
  call('ZADD', keys.WAITING(view), 'LT', priority, key)
end

-- Enqueues a key for a change in a view. During a listing its pass could not read the view yet.
function queue.add_for_change(view, key, priority, is_listing, trigger)
  if is_listing then
    queue.add_when_complete(view, key, priority)
  else
    queue.add(key, priority, trigger)
  end
end

function queue.remove(key)
  local subqueue, shard, namespace = place_of(key)
  call('ZREM', keys.DUE(subqueue, FRESH, shard, namespace), key)
  call('ZREM', keys.DUE(subqueue, BACKGROUND, shard, namespace), key)
end

-- False if the key is not due.
function queue.due_since(key)
  local subqueue, shard, namespace = place_of(key)
  return call('ZSCORE', keys.DUE(subqueue, FRESH, shard, namespace), key)
    or call('ZSCORE', keys.DUE(subqueue, BACKGROUND, shard, namespace), key)
end

return queue
