-- Takes the place of ingest.lua in a listing while Redis is full, and gets only the objects' sizes.
-- It drops the objects that have become smaller. It stamps the others, so that the sweep afterwards
-- drops only those that have been deleted.
local entries = require('cache.entries')
local evict = require('cache.evict')
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('cache.messages')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

holder.verify()
local target = messages.Target.read(args.target)
for object, size in pairs(args.sizes) do
  local entry = call('HGET', keys.ENTRIES(target.view), object)
  local name = entries.key_names(entry)[1]
  if name and size < call('HSTRLEN', keys.OBJECTS(target.view, name), object) then
    evict(target, object, entry)
  elseif entry then
    call('HSET', keys.ENTRIES(target.view), object, args.stamp .. entries.without_stamp(entry))
  end
end
