-- Which scopes there are, and which shared view has the objects of each.
local keys = require('keys')
local messages = require('scopes.messages')
local names = require('names')
local requests = require('watches.requests')

local call = redis.call

local registry = {}

-- `within` is any view, key or subqueue of the scope's cluster.
function registry.name_of(within, id)
  return string.match(within, '^[^\t]*') .. messages.SCOPE_PREFIX .. id
end

function registry.id_of(name) return string.match(name, '[^/]*$') end

-- Returns the StoredScope, with `is_complete` added, or nil if no pass asks for the scope.
function registry.look_up(name)
  local stored = call('HGET', keys.ASKED_SCOPES, name)
  if not stored then return end
  local scope = messages.StoredScope.read(cmsgpack.unpack(stored))
  -- A view may have too many scopes for one script. So when it is listed again, each of them is
  -- marked as incomplete only here, when it is next used.
  if call('SISMEMBER', keys.COMPLETE, scope.view) == 0 then call('SREM', keys.COMPLETE, name) end
  scope.is_complete = call('SISMEMBER', keys.COMPLETE, name) == 1
  return scope
end

-- The same, but nil also if another view has the scope.
function registry.look_up_in(view, id)
  local scope = registry.look_up(registry.name_of(view, id))
  return scope and scope.view == view and scope or nil
end

-- Asks the holder of a watch, which is a Request, to fill the scope.
function registry.add(watch, id, packed_scope, per_object_prefix)
  local stored = { view = watch.view, per_object_prefix = per_object_prefix }
  requests.add(watch)
  call('HSET', keys.SCOPES_OF(watch.view), id, packed_scope)
  call('SADD', keys.UNFILLED(watch.view), id)
  call(
    'HSET',
    keys.ASKED_SCOPES,
    registry.name_of(watch.view, id),
    cmsgpack.pack(messages.StoredScope.new(stored))
  )
end

-- Makes a scope unreadable at once, and asks the holder of its watch to empty it.
function registry.take_from(view, id)
  call('SREM', keys.COMPLETE, registry.name_of(view, id))
  call('SADD', keys.UNFILLED(view), id)
  call('HDEL', keys.SCOPES_OF(view), id)
end

function registry.remove(name)
  local scope = registry.look_up(name)
  if not scope then return end
  registry.take_from(scope.view, registry.id_of(name))
  local subqueue = names.split_key(scope.per_object_prefix)
  if subqueue then call('HDEL', keys.PER_OBJECT_PREFIXES(subqueue), name) end
  -- Keys may still be waiting for the scope. Retiring it lets them run.
  if call('EXISTS', keys.WAITING(name)) == 1 then call('SADD', keys.RETIRED, name) end
  call('HDEL', keys.ASKED_SCOPES, name)
end

-- Returns the hash that has the object's body, or false if the object is not in the scope. Returns
-- nil if that is unknown.
function registry.place_of(name, object)
  local scope = registry.look_up(name)
  if not (scope and scope.is_complete) then return end
  return call('HEXISTS', keys.OBJECTS(scope.view, registry.id_of(name)), object) == 1
    and keys.OBJECTS(scope.view, messages.BODIES)
end

return registry
