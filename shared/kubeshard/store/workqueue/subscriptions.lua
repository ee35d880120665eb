-- A pass can read things outside its controller's own views: the objects of `ctx.watch`, or an
-- owner. Each such thing is a topic. The key subscribes to it, and is enqueued when it changes.
local keys = require('keys')
local messages = require('workqueue.messages')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local runtime = require('runtime')
local scopes = require('scopes.messages')
local triggers = require('history.triggers')

local call = redis.call

local UNUSED_REPLY_LASTS = 10000

local subscriptions = {}

function subscriptions.add(key, topic)
  if key ~= '' and call('SADD', keys.SUBSCRIPTIONS(key), topic) == 1 then
    call('SADD', keys.SUBSCRIBERS(topic), key)
  end
end

-- Called when a key is claimed. Its pass subscribes again to whatever it still reads.
function subscriptions.clear(key)
  local topics = call('SMEMBERS', keys.SUBSCRIPTIONS(key))
  for _, topic in ipairs(topics) do
    call('SREM', keys.SUBSCRIBERS(topic), key)
    -- A topic with a path in it is a cached reply about an owner. That expires soon after its last
    -- subscriber has gone, unless the pass reads it again.
    if string.find(topic, ' /', 1, true) and call('EXISTS', keys.SUBSCRIBERS(topic)) == 0 then
      call('PEXPIRE', keys.REPLY(topic), UNUSED_REPLY_LASTS, 'LT')
    elseif
      string.find(topic, scopes.SCOPE_PREFIX, 1, true)
      and call('EXISTS', keys.SUBSCRIBERS(topic)) == 0
    then
      call('ZADD', keys.UNUSED_SCOPES, runtime.now, string.sub(topic, 1, -2))
    end
  end
  if #topics > 0 then call('DEL', keys.SUBSCRIPTIONS(key)) end
end

-- One script enqueues only this many subscribers. The rest of a topic's are left as a fanout, which
-- the workers' calls carry on with.
local budget = 2 * runtime.STEP

-- Enqueues one page of the topic's subscribers. Returns the cursor for the next, or '0' at the end.
local function enqueue_page(topic, cursor, priority, trigger)
  local next_cursor, subscribers =
    unpack(call('SSCAN', keys.SUBSCRIBERS(topic), cursor, 'COUNT', budget))
  local view = #subscribers > 0 and string.match(topic, '^[^\t]*\t[^\t]*')
  local is_listing = view
    and call('SISMEMBER', keys.COMPLETE, view) == 0
    and call('SISMEMBER', keys.PRODUCED, view) + call('HEXISTS', keys.ASKED_SCOPES, view) > 0
  for _, key in ipairs(subscribers) do
    queue.add_for_change(view, key, priority, is_listing, trigger)
  end
  budget = budget - #subscribers
  return next_cursor
end

local function save_fanout(topic, scans_left, cursor, trigger)
  local fanout = { scans_left = scans_left, cursor = cursor, trigger = trigger }
  call('HSET', keys.FANOUTS, topic, cmsgpack.pack(fanout))
end

-- Enqueues the topic's subscribers, because it has changed.
function subscriptions.publish(topic, priority, trigger)
  local under_way = call('HGET', keys.FANOUTS, topic)
  if under_way then
    -- Starting over would never reach the last subscribers of a topic that keeps changing. So the
    -- present scan runs to its end, and one more follows it.
    save_fanout(topic, 2, cmsgpack.unpack(under_way).cursor, trigger)
  elseif budget > 0 then
    local cursor = enqueue_page(topic, '0', priority, trigger)
    if cursor ~= '0' then save_fanout(topic, 1, cursor, trigger) end
  elseif call('EXISTS', keys.SUBSCRIBERS(topic)) == 1 then
    save_fanout(topic, 1, '0', trigger)
  end
end

-- Enqueues whoever has to hear of a change among the objects that a view keeps under `name`. That
-- is the key of this name. A view that all controllers share has no keys of its own, only
-- subscribers.
function subscriptions.announce(target, name, priority, is_listing, object)
  local view = target.view
  local trigger = is_listing and reasons.LISTING
    or triggers.of_object(reasons.CHANGED, view, object)
  if target.subqueue == '' then
    subscriptions.publish(view .. '\t' .. name, priority, trigger)
  else
    queue.add_for_change(view, target.subqueue .. '\t' .. name, priority, is_listing, trigger)
  end
end

-- Returns true while some fanouts are left.
function subscriptions.continue_fanouts()
  local found = call('HRANDFIELD', keys.FANOUTS, runtime.STEP, 'WITHVALUES')
  for i = 1, #found, 2 do
    if budget <= 0 then break end
    local topic, fanout = found[i], cmsgpack.unpack(found[i + 1])
    local cursor = enqueue_page(topic, fanout.cursor, messages.BACKGROUND, fanout.trigger)
    local scans_left = cursor == '0' and fanout.scans_left - 1 or fanout.scans_left
    if scans_left == 0 then
      call('HDEL', keys.FANOUTS, topic)
    else
      save_fanout(topic, scans_left, cursor, fanout.trigger)
    end
  end
  return #found > 0 and call('EXISTS', keys.FANOUTS) == 1
end

return subscriptions
