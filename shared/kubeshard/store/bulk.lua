-- One command for many items. A call from Lua costs far more than the item that it handles, and Lua
-- can pass only a few thousand arguments to one.
local runtime = require('runtime')

local call = redis.call

local bulk = {}

-- Gives all the members that score in the sorted set.
function bulk.zadd(sorted_set, score, members)
  local text = string.format('%.17g', score) -- or Redis would do that for each member
  for first = 1, #members, runtime.STEP do
    local words = {}
    for i = first, math.min(first + runtime.STEP - 1, #members) do
      words[#words + 1], words[#words + 2] = text, members[i]
    end
    call('ZADD', sorted_set, unpack(words))
  end
end

-- Returns the whole hash as a table.
function bulk.hgetall(hash)
  local found, values = call('HGETALL', hash), {}
  for i = 1, #found, 2 do
    values[found[i]] = found[i + 1]
  end
  return values
end

return bulk
