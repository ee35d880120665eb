-- Returns one object's body, '' if it is not in the scope, or false if that is unknown.
local registry = require('scopes.registry')
local runtime = require('runtime')

local args = runtime.args

local hash = registry.place_of(args.scope, args.object)
return hash ~= nil and (hash and redis.call('HGET', hash, args.object) or '')
