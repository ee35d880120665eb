-- Makes a watch's views unreadable until a listing has replaced their objects. The producer calls
-- it again for as long as it returns true.
local holder = require('cache.holder')
local keys = require('keys')
local parts = require('cache.parts')
local pending = require('expectations.pending')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

holder.verify()
for _, view in ipairs(args.views) do
  call('SREM', keys.COMPLETE, view, parts.name(args.watch, view))
  if args.namespace == '' then
    call('UNLINK', keys.UNKEYED(view), keys.FILLED_AT(view))
  else
    for _, object in ipairs(call('HKEYS', keys.UNKEYED(view))) do
      if string.match(object, '^[^/]*') == args.namespace then
        call('HDEL', keys.UNKEYED(view), object)
      end
    end
  end
end
call('HSET', keys.POSITIONS, args.watch, args.next_position)
-- The listing will show every write that has been answered so far. So all of them are settled, and
-- without comparing versions, which go backwards when etcd is restored.
return pending.settle(args.watch)
