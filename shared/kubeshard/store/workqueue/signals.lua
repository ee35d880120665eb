-- Tells workers that a shard has due keys.
--
-- Idle workers wait on a wake-up list for each shard and controller. A shard from which no worker
-- has claimed lately is cold, and gets RQ jobs as well. Losing a signal loses no work, because each
-- worker also looks at all its shards once a second.
local keys = require('keys')
local messages = require('messages')
local names = require('names')
local partitions = require('partitions')
local runtime = require('runtime')

local call = redis.call

local signals = {}

local function notify(kind, subqueue, shard, due)
  runtime.notify(messages.Notice.new({ kind = kind, shard = shard, due = due, key = subqueue }))
end

local function wake_a_worker(subqueue, shard)
  -- On a Redis Cluster, workers wait outside the partition, so the caller has to wake one.
  if KEYS[1] ~= partitions.SINGLE then return notify(messages.KEYS_DUE, subqueue, shard, 0) end
  local _, controller = names.split_subqueue(subqueue)
  local wake_up = keys.WAKE_UP(shard, controller)
  if call('EXISTS', wake_up) == 0 then call('RPUSH', wake_up, shard) end
end

-- Asks for RQ jobs on the shard's queue. They draw more workers the larger the backlog is.
-- Counting all namespaces would be slow, so this counts one, and one key for each of the others.
function signals.ask_for_workers(subqueue, priority, shard, namespace)
  local due = call('ZCARD', keys.DUE(subqueue, priority, shard, namespace))
    + call('ZCARD', keys.DUE_NAMESPACES(subqueue, priority, shard))
    - 1
  notify(messages.SHARD_NEEDS_WORKERS, subqueue, shard, due)
end

local noted = {}

-- Notes that a key has fallen due. `line` is its DUE_NAMESPACES. Signals are sent when the script
-- ends, so that many keys share one, and none is sent for keys that the script itself has claimed.
function signals.note(line, subqueue, priority, shard, namespace)
  noted[line] = noted[line]
    or { subqueue = subqueue, priority = priority, shard = shard, namespace = namespace }
end

runtime.at_end(function()
  for line, place in pairs(noted) do
    if call('EXISTS', line) == 1 then
      wake_a_worker(place.subqueue, place.shard)
      if (tonumber(call('HGET', keys.WARM_SHARDS, place.shard)) or 0) <= runtime.now then
        signals.ask_for_workers(place.subqueue, place.priority, place.shard, place.namespace)
      end
    end
  end
end)

return signals
