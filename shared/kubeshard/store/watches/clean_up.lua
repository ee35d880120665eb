-- Removes the watches, views and scopes that no producer wants any more. Each heartbeat of a
-- producer does a little of that.
local bulk = require('bulk')
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('watches.messages')
local names = require('names')
local objects = require('cache.objects')
local parts = require('cache.parts')
local pending = require('expectations.pending')
local priorities = require('workqueue.messages')
local purge = require('watches.purge')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local registry = require('scopes.registry')
local requests = require('watches.requests')
local runtime = require('runtime')
local timing = require('timing')
local views = require('cache.views')

local call, now = redis.call, runtime.now

local UNUSED_SCOPE_LASTS = 10000

local clean_up = {}

local function remove_watch(watch)
  if pending.settle(watch) then return end -- a later heartbeat carries on
  for _, view in ipairs(call('SMEMBERS', keys.VIEWS(watch))) do
    views.retire(watch, view)
  end
  for _, hash in ipairs({ keys.WATCH_HOLDERS, keys.POSITIONS, keys.ORIGINS }) do
    call('HDEL', hash, watch)
  end
  call('ZREM', keys.WANTED, watch)
end

-- Ends the scopes of `ctx.watch` that no key subscribes to, and the watches that have none left. A
-- key has no subscriptions while its pass runs, which is why a scope is kept for a while.
function clean_up.end_unused_requests()
  local until_then = now - UNUSED_SCOPE_LASTS
  local unused =
    call('ZRANGE', keys.UNUSED_SCOPES, 0, until_then, 'BYSCORE', 'LIMIT', 0, runtime.STEP)
  for _, name in ipairs(unused) do
    registry.remove(name)
    call('ZREM', keys.UNUSED_SCOPES, name)
  end
  for _, each in ipairs(requests.all()) do
    local request = messages.Request.read(each)
    if call('EXISTS', keys.SCOPES_OF(request.view)) == 0 then
      call('SADD', keys.VIEWS(request.watch), request.view) -- even if no producer ever took it
      remove_watch(request.watch)
      requests.remove(request.watch)
    end
  end
end

local function note_scopes(wanted, departed_clusters)
  bulk.zadd(keys.SCOPES, now, wanted)
  -- A cluster that has left is removed in a moment, unless another producer still wants it.
  for _, cluster in ipairs(departed_clusters) do
    call('ZADD', keys.SCOPES, now - timing.ABANDONED_AFTER_MS + timing.UNWANTED_AFTER_MS, cluster)
  end
  local abandoned =
    call('ZRANGE', keys.SCOPES, 0, now - timing.ABANDONED_AFTER_MS, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if abandoned then
    for _, scope in ipairs(call('ZRANGE', keys.SCOPES, 0, -1)) do
      if names.is_within(abandoned, scope) then call('ZREM', keys.SCOPES, scope) end
    end
    purge.begin(abandoned)
  end
end

-- By subqueue and then by view, the watch that this producer wants for it.
local function by_subqueue(wanted)
  local found = {}
  for _, each in ipairs(wanted) do
    for _, view in ipairs(each.views) do
      local subqueue = names.subqueue_of_view(view)
      -- The views of `ctx.watch` come and go, and one does not replace another.
      if select(2, names.split_subqueue(subqueue)) ~= messages.ASKED_CONTROLLER then
        found[subqueue] = found[subqueue] or {}
        found[subqueue][view] = each.watch
      end
    end
  end
  return found
end

-- Nobody wants this watch, but the caller has its controller: an upgrade has moved that to other
-- watches. Passes may have read the old view after it stopped changing. So the controller's present
-- views are listed again as if for the first time, which enqueues every key.
local function retire_replaced(watch, present)
  for _, old_view in ipairs(call('SMEMBERS', keys.VIEWS(watch))) do
    for view, new_watch in pairs(present[names.subqueue_of_view(old_view)] or {}) do
      views.retire(watch, old_view)
      call('SREM', keys.COMPLETE, view)
      call('SREM', keys.LISTED, view)
      parts.start_over(view)
      call('HDEL', keys.WATCH_HOLDERS, watch, new_watch)
    end
  end
end

local function note_watches(wanted)
  local watches = {}
  for i, each in ipairs(wanted) do
    watches[i] = each.watch
  end
  bulk.zadd(keys.WANTED, now, watches)
  local unwanted =
    call('ZRANGE', keys.WANTED, 0, now - timing.UNWANTED_AFTER_MS, 'BYSCORE', 'WITHSCORES')
  local present = #unwanted > 0 and by_subqueue(wanted)
  for i = 1, #unwanted, 2 do
    local watch, wanted_at = unwanted[i], unwanted[i + 1]
    if now - wanted_at > timing.ABANDONED_AFTER_MS then
      remove_watch(watch)
    else
      retire_replaced(watch, present)
    end
  end
end

-- Removes some of a retired view's data. Returns how much work that was.
local function empty_retired(view)
  -- Keys that have waited for this view run under whichever view has replaced it.
  local waiting = call('ZPOPMIN', keys.WAITING(view), runtime.STEP)
  for i = 1, #waiting, 2 do
    queue.add(waiting[i], priorities.BACKGROUND, reasons.DEPLOY)
  end
  local subqueue = names.subqueue_of_view(view)
  local found = call('HRANDFIELD', keys.ENTRIES(view), 2 * runtime.STEP, 'WITHVALUES')
  for i = 1, #found, 2 do
    if objects.has_dropped_enough() then break end
    local object, entry = found[i], found[i + 1]
    -- The new view may have no object for this key. Then only a pass can remove the key's history.
    for _, name in ipairs(entries.key_names(entry)) do
      if call('HEXISTS', keys.LAST_PASSES(subqueue), name) == 1 then
        queue.add(subqueue .. '\t' .. name, priorities.BACKGROUND, reasons.DEPLOY)
      end
    end
    objects.drop(view, object, entry)
  end
  if call('EXISTS', keys.WAITING(view), keys.ENTRIES(view)) == 0 then
    call('SREM', keys.RETIRED, view)
  end
  return #waiting + #found
end

-- Takes the WantedWatches and the scopes of the calling producer, and the clusters that have just
-- left it. Returns true while there is more to remove.
function clean_up.step(wanted, scopes, departed_clusters)
  note_scopes(scopes, departed_clusters)
  note_watches(wanted)
  local work = 0
  for _, view in ipairs(call('SRANDMEMBER', keys.RETIRED, 50)) do
    if work < runtime.STEP then work = work + empty_retired(view) end
  end
  return purge.continue() or call('EXISTS', keys.RETIRED) == 1
end

return clean_up
