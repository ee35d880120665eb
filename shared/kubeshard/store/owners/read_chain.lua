-- Returns a Link for a well-known controller, such as a ReplicaSet, and for each one above it. The
-- calling key subscribes to them all.
local keys = require('keys')
local messages = require('owners.messages')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')
local views = require('cache.views')

local args = runtime.args

local shared_views = cmsgpack.unpack(args.views)
local chain, kind, name = {}, args.kind, args.name
while shared_views[kind] and #chain < args.most do
  local shared = messages.SharedView.read(shared_views[kind])
  local view, watch = args.cluster .. '\t' .. shared.view, args.cluster .. '\t' .. shared.watch
  local object = args.namespace .. '/' .. name
  subscriptions.add(args.subscriber, view .. '\t' .. object)
  local body = views.is_current(view, watch)
    and redis.call('HGET', keys.OBJECTS(view, object), object)
  local decoded = body and cmsgpack.unpack(body)
  -- An object that does not fit the view is cached as an error's text, and has to be read live.
  if type(decoded) ~= 'table' then body = false end
  chain[#chain + 1] = messages.Link.new({ kind = kind, full_name = object, body = body or '' })
  kind = nil
  for _, owner in ipairs(body and decoded.metadata.ownerReferences or {}) do
    if owner.controller then
      kind, name = owner.kind, owner.name
    end
  end
end
return chain
