-- Declares some scopes complete, and enqueues the keys that have waited for them. Returns how many
-- of the scopes it has got through.
local holder = require('cache.holder')
local keys = require('keys')
local names = require('names')
local registry = require('scopes.registry')
local runtime = require('runtime')
local views = require('cache.views')

local args, call = runtime.args, redis.call
local view = args.view

-- Every claim in a subqueue goes through its prefixes. The keys of any further scopes read their
-- objects themselves, which takes a round trip.
local MOST_PREFIXES = 32

holder.verify()
local room = runtime.STEP
for i, id in ipairs(args.ids) do
  local name, scope = registry.name_of(view, id), registry.look_up_in(view, id)
  if scope then
    if args.listed_at then call('HSET', keys.FILLED_AT(view), id, args.listed_at) end
    local subqueue = names.split_key(scope.per_object_prefix)
    if subqueue and call('HLEN', keys.PER_OBJECT_PREFIXES(subqueue)) < MOST_PREFIXES then
      call('HSET', keys.PER_OBJECT_PREFIXES(subqueue), name, scope.per_object_prefix)
    end
    -- It stays unfilled until no key waits, so that a producer that takes over carries on.
    call('SADD', keys.UNFILLED(view), id)
    call('SADD', keys.COMPLETE, name)
    room = room - views.release_waiting(name, room)
    if room == 0 then return i - 1 end
    call('SREM', keys.UNFILLED(view), id)
  end
end
return #args.ids
