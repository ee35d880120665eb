-- Ends a scope's read in pieces, and answers as cache/end_read.lua does.
local cache = require('cache.messages')
local keys = require('keys')
local messages = require('scopes.messages')
local readers = require('cache.readers')
local registry = require('scopes.registry')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

local changed, scope = readers.finish(args.reader), registry.look_up_in(args.view, args.id)
if not (changed and scope and scope.is_complete) then return false end
for i, object in ipairs(changed) do
  local is_member = call('HEXISTS', keys.OBJECTS(args.view, args.id), object) == 1
  changed[i] = cache.ChangedObject.new({
    full_name = object,
    body = is_member and call('HGET', keys.OBJECTS(args.view, messages.BODIES), object) or '',
  })
end
return changed
