-- Called each time that a producer connects a watch. It registers the views that the watch will
-- fill, and says whether the watch can resume from its checkpoint or has to list.
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('cache.messages')
local parts = require('cache.parts')
local purge = require('watches.purge')
local runtime = require('runtime')
local views = require('cache.views')

local args, call = runtime.args, redis.call

holder.verify()
if purge.is_under_way(args.cluster) then runtime.refuse('FENCED purge') end

-- A watch can read a hub on behalf of its cluster, and its UID then says nothing about that
-- cluster.
if not args.reads_elsewhere then
  local cached_uid = call('HGET', keys.CLUSTERS, args.cluster)
  if cached_uid and cached_uid ~= args.uid then
    -- The name now stands for another cluster, so nothing that is stored under it can be trusted.
    purge.begin(args.cluster)
    runtime.refuse('FENCED purge')
  end
  call('HSET', keys.CLUSTERS, args.cluster, args.uid)
end

local is_same_origin = call('HGET', keys.ORIGINS, args.watch) == args.uid
local wanted, can_resume = {}, is_same_origin
for _, each in ipairs(args.targets) do
  local view = messages.Target.read(each).view
  wanted[view] = true
  call('SADD', keys.VIEWS(args.watch), view)
  call('SADD', keys.PRODUCED, view)
  call('SREM', keys.RETIRED, view)
  local filled = view
  if args.namespace ~= '' then
    call('SADD', keys.PARTS(view), args.watch)
    filled = parts.name(args.watch, view)
  end
  if not is_same_origin then call('SREM', keys.COMPLETE, view, filled) end
  can_resume = can_resume and call('SISMEMBER', keys.COMPLETE, filled) == 1
end
call('HSET', keys.ORIGINS, args.watch, args.uid)
for _, view in ipairs(call('SMEMBERS', keys.VIEWS(args.watch))) do
  if not wanted[view] then views.retire(args.watch, view) end
end
return messages.Opened.new({
  can_resume = can_resume,
  position = call('HGET', keys.POSITIONS, args.watch) or '',
})
