-- The watch of a whole cluster has been refused. This hands scopes over to the watches of their
-- namespaces, to which new scopes also go for a while.
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('scopes.messages')
local registry = require('scopes.registry')
local runtime = require('runtime')
local watches = require('watches.messages')

local args, call = runtime.args, redis.call

local REFUSAL_LASTS = 600000

holder.verify()
call('SET', keys.REFUSED(args.view), '', 'PX', REFUSAL_LASTS)
for _, each in ipairs(args.moves) do
  local move = messages.Move.read(each)
  local id = move.scope_id
  local scope = registry.look_up_in(args.view, id)
  local packed = call('HGET', keys.SCOPES_OF(args.view), id)
  if scope and packed then
    registry.add(watches.Request.read(move.watch), id, packed, scope.per_object_prefix)
    registry.take_from(args.view, id)
  end
end
