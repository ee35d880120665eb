-- Carries the trigger of an enqueue to the key's next pass. messages.py describes a trigger.
local keys = require('keys')
local messages = require('history.messages')
local runtime = require('runtime')

local call = redis.call

local triggers = {
  -- The objects among the script's `traces` whose changes have become triggers.
  traced = {},
}

local kinds = {} -- by view

local function kind_of(view)
  kinds[view] = kinds[view] or string.match(view, '\t[^/]*/([^/]*)/') or ''
  return kinds[view]
end

-- A producer that traces sends `traces`, which has the trace context of each object's event.
function triggers.of_object(reason, view, object)
  local trace = runtime.args.traces and runtime.args.traces[object]
  if trace then triggers.traced[#triggers.traced + 1] = object end
  return reason .. '\t' .. (trace or '') .. '\t' .. kind_of(view) .. '\t' .. object
end

function triggers.of_listing(view) return messages.LISTING .. '\t\t' .. kind_of(view) .. '\t' end

-- `caller` is the key whose pass has called `ctx.wake`.
function triggers.of_wake(caller) return messages.WAKE .. '\t' .. string.match(caller, '\t.*') end

-- Returns whether the key had a trigger already.
function triggers.note(key, trigger)
  local earlier = call('SET', keys.TRIGGER(key), trigger, 'NX', 'GET')
  if earlier and string.byte(trigger) > string.byte(earlier) then
    call('SET', keys.TRIGGER(key), trigger)
  end
  return earlier
end

-- For a key that is being claimed.
function triggers.take(key) return call('GETDEL', keys.TRIGGER(key)) end

function triggers.is_nothing_new(trigger)
  return trigger and string.sub(trigger, 1, 1) == messages.NOTHING_NEW
end

return triggers
