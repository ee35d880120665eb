-- Subscribes a key to a scope, and asks the producers for the scope if it is not complete. Returns
-- a ScopeRead, or false for an incomplete scope.
--
-- With a `reader`, it also reads the bodies, or begins a read in pieces if they are too many.
-- Otherwise it runs in one transaction with commands that read the objects' names.
local keys = require('keys')
local leases = require('workqueue.leases')
local messages = require('scopes.messages')
local readers = require('cache.readers')
local registry = require('scopes.registry')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')
local watches = require('watches.messages')

local args, call = runtime.args, redis.call

local MOST_BYTES = 2 ^ 21

local request = messages.ScopeRequest.read(args.request)
local name = registry.name_of(request.key, request.scope_id)

leases.require_held(request.key, request.token)
subscriptions.add(request.key, name .. '\t')
call('ZREM', keys.UNUSED_SCOPES, name)

local scope = registry.look_up(name)

local function choose_watch()
  local of_cluster = watches.Request.read(request.watches[1])
  if not request.watches[2] then return of_cluster end
  local of_namespace = watches.Request.read(request.watches[2])
  if scope then return scope.view == of_namespace.view and of_namespace or of_cluster end
  return call('EXISTS', keys.REFUSED(of_cluster.view)) == 1 and of_namespace or of_cluster
end

if not (scope and scope.is_complete) then
  registry.add(choose_watch(), request.scope_id, request.scope, request.per_object_prefix)
  return false
end

local all_bodies = keys.OBJECTS(scope.view, messages.BODIES)

local function bodies_if_few()
  local members = keys.OBJECTS(scope.view, request.scope_id)
  if call('HLEN', members) > runtime.STEP then return false end
  local found, bytes = call('HKEYS', members), 0
  for i, object in ipairs(found) do
    if bytes > MOST_BYTES then return false end
    found[i] = call('HGET', all_bodies, object)
    bytes = bytes + #found[i]
  end
  return found
end

local bodies = args.reader and bodies_if_few() or false
if args.reader and not bodies then readers.begin(args.reader, all_bodies) end
return messages.ScopeRead.new({ view = scope.view, bodies = bodies })
