-- The cached objects of a view. Each has a record: the stamp of the listing that last saw it
-- (4 bytes), a digest of its body (12), and its keys. Its body is stored under each of those keys.
local RETIRED = P .. 'retired' -- views that nobody feeds, and whose data is being removed

local function records_hash(view) return P .. 'records:' .. view end
local function related_hash(view, name) return P .. 'related:' .. view .. '\t' .. name end
local function each_hash(lane) return P .. 'each:' .. lane end -- view -> how its objects' keys begin
local function large_hash(view) return P .. 'large:' .. view end -- key's name -> bytes in its large bodies
local function unkeyed_hash(view) return P .. 'unkeyed:' .. view end -- object -> why its keys are unknown
local function views_set(watch) return P .. 'views:' .. watch end

local function keys_of(record)
  if not record or record == '' then return {} end
  return cmsgpack.unpack(string.sub(record, 17))
end

local function changes_set(reader) return P .. 'changes:' .. reader end

local readers -- hash -> those who are reading it in pieces

local function load_readers()
  readers = {}
  local stored = call('HGETALL', READERS)
  for i = 1, #stored, 2 do
    local hash, ends = unpack(cmsgpack.unpack(stored[i + 1]))
    if ends < now then
      call('HDEL', READERS, stored[i])
      call('UNLINK', changes_set(stored[i]))
    else
      readers[hash] = { stored[i], unpack(readers[hash] or {}) }
    end
  end
end

-- The sizes of large bodies are added up for each key, so that a claim can tell what a key weighs
-- without reading it. A view that has none pays one call in each script for this.
local LARGE_BODY = 16384
local has_large = {}

local function large_bytes(view, name)
  if has_large[view] == nil then has_large[view] = call('EXISTS', large_hash(view)) == 1 end
  return has_large[view] and tonumber(call('HGET', large_hash(view), name)) or 0
end

local function count_large(view, name, before, size)
  local change = (size > LARGE_BODY and size or 0) - (before > LARGE_BODY and before or 0)
  if change == 0 then return end
  has_large[view] = true
  if call('HINCRBY', large_hash(view), name, change) <= 0 then call('HDEL', large_hash(view), name) end
end

local ENTRY_OVERHEAD = 150 -- roughly what Redis needs for an object beyond its body
local growth = {} -- view and namespace -> by how many bytes this script has changed it

-- Ends every script that stores or drops objects.
local function save_sizes()
  for place, bytes in pairs(growth) do
    if bytes ~= 0 and tonumber(call('ZINCRBY', SIZES, bytes, place)) <= 0 then call('ZREM', SIZES, place) end
  end
end

-- Without a body, it removes the object from under that key. `is_new` spares a look at the old one.
local function store_body(view, name, object, body, is_new)
  local hash = related_hash(view, name)
  local before = is_new and 0 or call('HSTRLEN', hash, object)
  local change = (body and #body + ENTRY_OVERHEAD or 0) - (before > 0 and before + ENTRY_OVERHEAD or 0)
  if change ~= 0 then
    local place = view .. '\t' .. (string.match(object, '^(.*)/') or '')
    growth[place] = (growth[place] or 0) + change
  end
  count_large(view, name, before, body and #body or 0)
  if body then call('HSET', hash, object, body) else call('HDEL', hash, object) end
  if not readers then load_readers() end
  if readers[hash] then
    for _, reader in ipairs(readers[hash]) do call('SADD', changes_set(reader), object) end
  end
end

local function drop_object(view, object, record)
  for _, name in ipairs(keys_of(record)) do store_body(view, name, object) end
  call('HDEL', records_hash(view), object)
end

local function retire(watch, view)
  call('SREM', COMPLETE, view)
  call('SREM', LISTED, view)
  call('SREM', FED, view)
  call('UNLINK', unkeyed_hash(view))
  local lane = call('GET', P .. 'wakes:' .. view)
  if lane then
    call('HDEL', each_hash(lane), view)
    call('DEL', P .. 'wakes:' .. view)
  end
  call('SMOVE', views_set(watch), RETIRED, view)
end

-- True for a producer that has lost the watch, or whose last call had another outcome than it thinks.
local function fenced()
  return call('HGET', FEEDERS, args.watch) ~= args.token
    or (args.position and (call('HGET', POSITIONS, args.watch) or '') ~= args.position)
end
