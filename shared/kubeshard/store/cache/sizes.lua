-- Adds up the sizes of cached bodies. The sums by namespace let `status` say what fills Redis. The
-- sums of each key's large bodies let a claim tell how heavy a key is without reading them.
local keys = require('keys')
local names = require('names')
local runtime = require('runtime')

local call = redis.call

local LARGE = 16384
local OVERHEAD = 150 -- roughly what Redis needs for an object beyond its body

local sizes = {}

-- Most views have no large body at all, so that is looked up once in each script.
local has_large = {}

function sizes.large_bytes(view, name)
  if has_large[view] == nil then has_large[view] = call('EXISTS', keys.LARGE_BYTES(view)) == 1 end
  return has_large[view] and tonumber(call('HGET', keys.LARGE_BYTES(view), name)) or 0
end

local growth = {} -- by view and namespace

local function with_overhead(size) return size > 0 and size + OVERHEAD or 0 end

local function if_large(size) return size > LARGE and size or 0 end

-- Notes that a body has changed its size. A size of 0 means that there is no body.
function sizes.note(view, name, object, before, after)
  if before == after then return end
  local place = view .. '\t' .. names.namespace_of(object)
  growth[place] = (growth[place] or 0) + with_overhead(after) - with_overhead(before)
  local change = if_large(after) - if_large(before)
  if change ~= 0 then
    has_large[view] = true
    if call('HINCRBY', keys.LARGE_BYTES(view), name, change) <= 0 then
      call('HDEL', keys.LARGE_BYTES(view), name)
    end
  end
end

runtime.at_end(function()
  for place, bytes in pairs(growth) do
    if bytes ~= 0 and tonumber(call('ZINCRBY', keys.SIZES, bytes, place)) <= 0 then
      call('ZREM', keys.SIZES, place)
    end
  end
end)

return sizes
