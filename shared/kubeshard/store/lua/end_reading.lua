-- uses: epoch cache
-- The objects that have changed during a read in pieces, with their bodies now. With these, what
-- was read is a snapshot of this moment. False if that cannot be told.
local changes = changes_set(args.reader)
local objects = call('SMEMBERS', changes)
call('UNLINK', changes)
if call('HDEL', READERS, args.reader) == 0 or call('SISMEMBER', COMPLETE, args.view) == 0 then return false end
local hash, found = related_hash(args.view, args.name), {}
for i, object in ipairs(objects) do found[i] = { object, call('HGET', hash, object) or '' } end
return found
