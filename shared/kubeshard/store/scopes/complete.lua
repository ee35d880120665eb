-- Declares some scopes complete, and enqueues the keys that have waited for them. Returns how many
-- of the scopes it has got through.
local holder = require('cache.holder')
local keys = require('keys')
local registry = require('scopes.registry')
local runtime = require('runtime')
local views = require('cache.views')

local args, call = runtime.args, redis.call
local view = args.view

holder.verify()
local room = runtime.STEP
for i, id in ipairs(args.ids) do
  local name, scope = registry.name_of(view, id), registry.look_up_in(view, id)
  if scope then
    if args.listed_at then call('HSET', keys.FILLED_AT(view), id, args.listed_at) end
    -- It stays unfilled until no key waits, so that a producer that takes over carries on.
    call('SADD', keys.UNFILLED(view), id)
    call('SADD', keys.COMPLETE, name)
    room = room - views.release_waiting(name, room)
    if room == 0 then return i - 1 end
    call('SREM', keys.UNFILLED(view), id)
  end
end
return #args.ids
