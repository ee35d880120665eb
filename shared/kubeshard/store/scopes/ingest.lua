-- Stores objects in a view that scopes share, and enqueues the keys of the scopes that they change.
-- It keeps the order of writes that cache/ingest.lua explains.
--
-- One object may be in many scopes, so the script may stop early. The checkpoint then stays, and
-- the producer sends the rest again.
local announce = require('scopes.announce')
local entries = require('cache.entries')
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('scopes.messages')
local objects = require('cache.objects')
local runtime = require('runtime')
local triggers = require('history.triggers')

local args, call = runtime.args, redis.call
local view = args.view

holder.verify()
local is_listing = args.is_listing
-- After Redis has lost data, nobody knows which keys have heard of which objects.
local is_first_listing = is_listing and call('SISMEMBER', keys.LISTED, view) == 0
local work = 0

local function scopes_of(entry)
  local found = {}
  for _, name in ipairs(entries.key_names(entry)) do
    if name ~= messages.BODIES then
      found[name] = true
      work = work + 1
    end
  end
  return found
end

local function apply(object, old, new, body)
  local before, after = scopes_of(old), scopes_of(new)
  local has_new_body = entries.digest(old) ~= entries.digest(new)
  for id in pairs(before) do
    if not after[id] then
      announce.left(view, id, object)
      objects.store(view, id, object)
    end
  end
  for id in pairs(after) do
    if is_first_listing or not before[id] then
      announce.entered(view, id, object)
      objects.store(view, id, object, '', true)
    elseif has_new_body then
      announce.changed(view, id, object)
    end
  end
  -- The body is stored even if only the scopes have changed. That is how a read in pieces hears of
  -- the object.
  objects.store(view, messages.BODIES, object, new ~= '' and body or nil)
end

local result = { handled = 0, changed = 0, traced = args.traces and triggers.traced or false }
local stored = #args.objects > 0 and call('HMGET', keys.ENTRIES(view), unpack(args.objects))
for i, object in ipairs(args.objects) do
  if work > 4 * runtime.STEP then return messages.ScopesIngested.new(result) end
  local old, new = stored[i] or '', args.entries[i]
  local differs = entries.without_stamp(old) ~= entries.without_stamp(new)
  if differs or is_first_listing then apply(object, old, new, args.bodies[i]) end
  if new ~= '' and (differs or is_listing) then
    call('HSET', keys.ENTRIES(view), object, new)
  elseif differs then
    call('HDEL', keys.ENTRIES(view), object)
  end
  result.handled, result.changed = i, result.changed + (differs and 1 or 0)
end
if args.next_position then call('HSET', keys.POSITIONS, args.watch, args.next_position) end
return messages.ScopesIngested.new(result)
