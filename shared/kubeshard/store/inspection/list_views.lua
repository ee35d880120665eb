-- Returns the views of the partition's watches.
local keys = require('keys')

local views = {}
for _, watch in ipairs(redis.call('ZRANGE', keys.WANTED, 0, -1)) do
  for _, view in ipairs(redis.call('SMEMBERS', keys.VIEWS(watch))) do
    views[#views + 1] = view
  end
end
return views
