-- Stores one batch of watch events, or one page of a listing, and enqueues the keys that it
-- changes.
--
-- Each cached object has a body, which is what a pass reads, and a short entry. The entry holds a
-- digest of the body, the names of the object's keys, and the stamp of the last listing that saw
-- it.
--
-- If a script fails halfway, Redis keeps the writes that it has made. So keys are enqueued before
-- their objects are stored, and the watch's checkpoint moves last. No change is then lost: the
-- producer sends the batch again.
local echoes = require('workqueue.echoes')
local entries = require('cache.entries')
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('cache.messages')
local objects = require('cache.objects')
local pending = require('expectations.pending')
local priorities = require('workqueue.messages')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')
local triggers = require('history.triggers')

local args, call = runtime.args, redis.call

holder.verify()
local is_listing = not args.next_position -- only watch events come with a checkpoint
local result = { changed = 0, has_unsettled_writes = false, unkeyed_changed = false }

local function ingest_view(batch)
  local target = messages.Target.read(batch.target)
  local view = target.view
  -- A view's first listing enqueues all its keys, changed or not, behind any fresh changes.
  local is_first_listing = is_listing and call('SISMEMBER', keys.LISTED, view) == 0
  local priority = is_first_listing and priorities.BACKGROUND or priorities.FRESH
  -- Many objects of a batch may share one key. This remembers the keys that are enqueued already.
  local enqueued = {}

  local function enqueue_keys(key_names, object, may_be_echo)
    for _, name in ipairs(key_names) do
      if enqueued[name] ~= priority then
        local key = target.subqueue .. '\t' .. name
        local urgency = batch.is_written
            and not is_listing
            and pending.priority_of_change(key, args.watch, object)
          or priority
        if may_be_echo and target.subqueue ~= '' and echoes.is_echo(key, view, object) then
          queue.add(key, urgency, triggers.of_object(reasons.OWN_WRITE, view, object))
        else
          enqueued[name] = urgency
          subscriptions.announce(target, name, urgency, is_listing, object)
        end
      end
    end
  end

  local function apply(object, old, new, body, differs)
    local key_names = entries.key_names(new)
    local has_same_keys = entries.packed_names(old) == entries.packed_names(new)
    if differs or is_first_listing then
      enqueue_keys(key_names, object, has_same_keys and not is_listing)
    end
    if old ~= '' and not has_same_keys then
      if differs then enqueue_keys(entries.key_names(old), object) end
      objects.drop(view, object, old)
    end
    if differs or batch.is_written then
      for _, name in ipairs(key_names) do
        objects.store(view, name, object, body, not has_same_keys)
      end
    end
    -- After a listing, sweep.lua deletes each object whose entry lacks that listing's stamp. So a
    -- listing stores the entry even if the object is unchanged.
    if new ~= '' and (differs or is_listing) then call('HSET', keys.ENTRIES(view), object, new) end
  end

  -- Most of a first listing is new objects, and many of those have the same keys. They are stored
  -- together at the end. This has them by the packed names of their keys.
  local groups = {}

  local function add(object, new, body)
    local packed_names = entries.packed_names(new)
    local group = groups[packed_names]
    if not group then
      group = { key_names = entries.key_names(new), bodies = {}, new = {} }
      groups[packed_names] = group
      enqueue_keys(group.key_names, object, false)
    end
    local at = #group.bodies
    group.bodies[at + 1], group.bodies[at + 2] = object, body
    group.new[at + 1], group.new[at + 2] = object, new
  end

  local stored = call('HMGET', keys.ENTRIES(view), unpack(args.objects))
  local any_unkeyed = call('EXISTS', keys.UNKEYED(view)) == 1
  for i, object in ipairs(args.objects) do
    local old, new, body = stored[i] or '', batch.entries[i], batch.bodies[i]
    if entries.lacks_names(new) then
      -- The author's key function has failed on this object, so its body holds that error. The
      -- object keeps the keys that it had before, and their passes will meet the error.
      new = old ~= '' and new .. entries.packed_names(old) or ''
      call('HSET', keys.UNKEYED(view), object, body)
      result.unkeyed_changed = true
    elseif any_unkeyed and call('HDEL', keys.UNKEYED(view), object) == 1 then
      result.unkeyed_changed = true
    end
    local differs = old ~= new
      and (old == '' or entries.without_stamp(old) ~= entries.without_stamp(new))
    if is_listing and differs and old == '' then
      add(object, new, body)
    elseif differs or batch.is_written or is_listing then
      apply(object, old, new, body, differs)
    end
    if differs then result.changed = result.changed + 1 end
  end
  for _, group in pairs(groups) do
    for _, name in ipairs(group.key_names) do
      objects.add_all(view, name, group.bodies)
    end
    call('HSET', keys.ENTRIES(view), unpack(group.new))
  end
end

for _, batch in ipairs(args.batches) do
  ingest_view(messages.Batch.read(batch))
end
if not is_listing then
  result.has_unsettled_writes = pending.settle(args.watch, args.next_position)
  call('HSET', keys.POSITIONS, args.watch, args.next_position)
end
result.traced = args.traces and triggers.traced or false
return messages.Ingested.new(result)
