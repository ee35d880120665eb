-- Enqueues whoever has to hear that an object has entered a scope, left it, or changed in it.
local messages = require('workqueue.messages')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local registry = require('scopes.registry')
local subscriptions = require('workqueue.subscriptions')
local triggers = require('history.triggers')

local announce = {}

-- By id. A script works on one view, and many of its objects may be in the same scope.
local known = {}

local function notify(view, id, object, has_come_or_gone, may_be_first)
  if known[id] == nil then known[id] = registry.look_up_in(view, id) or false end
  local scope = known[id]
  if not scope then return end
  local name, prefix = registry.name_of(view, id), scope.per_object_prefix
  local is_first = may_be_first and not scope.is_complete
  local priority = is_first and messages.BACKGROUND or messages.FRESH
  local trigger = triggers.of_object(reasons.CHANGED, view, object)
  -- With `ctx.watch(wakes=...)`, any change enqueues the key that is named by the prefix and the
  -- object. The keys that called `ctx.watch` are then enqueued only if an object comes or goes.
  if prefix ~= '' then
    queue.add_for_change(name, prefix .. object, priority, not scope.is_complete, trigger)
  end
  if (has_come_or_gone or prefix == '') and scope.published ~= priority then
    scope.published = priority
    subscriptions.publish(name .. '\t', priority, trigger)
  end
end

function announce.entered(view, id, object) notify(view, id, object, true, true) end

function announce.changed(view, id, object) notify(view, id, object, false, false) end

function announce.left(view, id, object) notify(view, id, object, true, false) end

return announce
