-- Ends a read in pieces. Returns a ChangedObject for each one that has changed during the read, or
-- false if that is not known, because the read took too long or the view is being listed again.
local keys = require('keys')
local messages = require('cache.messages')
local readers = require('cache.readers')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

local changed = readers.finish(args.reader)
if not changed or call('SISMEMBER', keys.COMPLETE, args.view) == 0 then return false end
for i, object in ipairs(changed) do
  changed[i] = messages.ChangedObject.new({
    full_name = object,
    body = call('HGET', keys.OBJECTS(args.view, args.name), object) or '',
  })
end
return changed
