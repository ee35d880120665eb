-- Enqueues keys. As in client-go's work queue, a key is either due or leased, never both, and it is
-- due at most once. One that is enqueued during its pass is dirty, and falls due when the pass
-- ends.
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local runtime = require('runtime')
local signals = require('workqueue.signals')

local call = redis.call
local FRESH, BACKGROUND = messages.FRESH, messages.BACKGROUND

local queue = {}

-- Returns the key's subqueue, shard and namespace, which say where it is while it is due.
local function place_of(key)
  local subqueue, name = names.split_key(key)
  return subqueue, names.shard_of(key), names.namespace_of(name)
end

-- Enqueues a key for no new reason: because of its own update, or because it was held back.
function queue.put_back(key, priority)
  if call('ZSCORE', keys.LEASES, key) then
    call('ZADD', keys.DIRTY, 'LT', priority, key)
    return
  end
  local subqueue, shard, namespace = place_of(key)
  if priority == FRESH then
    call('ZREM', keys.DUE(subqueue, BACKGROUND, shard, namespace), key)
  elseif call('ZSCORE', keys.DUE(subqueue, FRESH, shard, namespace), key) then
    return
  end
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

-- Enqueues a key because something has happened. Its next pass is then not only the echo of its own
-- updates, so what is known of those is dropped (see echoes.lua).
function queue.add(key, priority)
  call('DEL', keys.ECHOES(key))
  queue.put_back(key, priority)
end

-- Enqueues a key once the view's listing has ended.
function queue.add_when_complete(view, key, priority)
  call('ZADD', keys.WAITING(view), 'LT', priority, key)
end

-- Enqueues a key for a change in a view. During a listing its pass could not read the view yet.
function queue.add_for_change(view, key, priority, is_listing)
  if is_listing then
    queue.add_when_complete(view, key, priority)
  else
    queue.add(key, priority)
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
