-- Takes all objects out of some scopes, which have ended or are about to be filled. An object that
-- is then in no scope leaves the cache. Returns how many of the scopes it has got through.
local announce = require('scopes.announce')
local entries = require('cache.entries')
local holder = require('cache.holder')
local keys = require('keys')
local objects = require('cache.objects')
local registry = require('scopes.registry')
local runtime = require('runtime')

local args, call = runtime.args, redis.call
local view = args.view

holder.verify()
local is_emptied, work = {}, 0
for _, id in ipairs(args.ids) do
  is_emptied[id] = true
  if registry.look_up_in(view, id) then
    call('SADD', keys.UNFILLED(view), id)
    call('SREM', keys.COMPLETE, registry.name_of(view, id))
  end
end

local function take_out(object)
  local entry, kept, left = call('HGET', keys.ENTRIES(view), object) or '', {}, {}
  for _, name in ipairs(entries.key_names(entry)) do
    table.insert(is_emptied[name] and left or kept, name)
  end
  for _, id in ipairs(left) do
    announce.left(view, id, object)
    objects.store(view, id, object)
  end
  if #kept > 1 then
    call('HSET', keys.ENTRIES(view), object, entries.with_key_names(entry, kept))
  else
    objects.drop(view, object, entries.with_key_names(entry, kept))
  end
  work = work + 1 + #left + #kept / 10 -- repacking a name costs far less than a command
end

for i, id in ipairs(args.ids) do
  local members = keys.OBJECTS(view, id)
  for _, object in ipairs(call('HRANDFIELD', members, runtime.STEP)) do
    if work > 2 * runtime.STEP then break end
    take_out(object)
    call('HDEL', members, object) -- in case a script has failed before it stored the entry
  end
  if call('EXISTS', members) == 1 then return i - 1 end
  call('HDEL', keys.FILLED_AT(view), id)
  if call('HEXISTS', keys.SCOPES_OF(view), id) == 0 then call('SREM', keys.UNFILLED(view), id) end
end
return #args.ids
