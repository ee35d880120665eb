-- After a listing's last page, this drops the objects that the listing did not have. It takes one
-- page of the view's entries, and returns the cursor for the next, or false to be called again with
-- the same.
local entries = require('cache.entries')
local evict = require('cache.evict')
local holder = require('cache.holder')
local keys = require('keys')
local messages = require('cache.messages')
local objects = require('cache.objects')
local runtime = require('runtime')

local args = runtime.args

holder.verify()
local target = messages.Target.read(args.target)
local cursor, found =
  unpack(redis.call('HSCAN', keys.ENTRIES(target.view), args.cursor, 'COUNT', 2 * runtime.STEP))
for i = 1, #found, 2 do
  if objects.has_dropped_enough() then return false end
  local object, entry = found[i], found[i + 1]
  -- With `--namespaces`, the listing was of one namespace, and other watches fill the rest.
  local was_listed = args.namespace == '' or string.match(object, '^[^/]*') == args.namespace
  if was_listed and entries.stamp(entry) ~= args.stamp then evict(target, object, entry) end
end
return cursor
