-- Looks for a name in some `places`, beginning at `cursor` in the first. Returns a SearchPage.
--
-- A place is a subqueue, for the keys that have run, or a view, for its objects. With `pattern` the
-- places are scanned, and otherwise only `name` itself is looked up.
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('inspection.messages')
local names = require('names')
local runtime = require('runtime')
local unwell = require('unwell.index')

local args, call = runtime.args, redis.call

local COUNT = 2 * runtime.STEP

local hits = {}

local function add(subqueue, name, object)
  if #hits > messages.MOST_HITS then return end
  local is_unwell = unwell.look_up(subqueue, name) ~= false
  hits[#hits + 1] =
    messages.Hit.new({ key = subqueue .. '\t' .. name, object = object, is_unwell = is_unwell })
end

local function matches(hash, cursor)
  if args.pattern then
    return unpack(call('HSCAN', hash, cursor, 'MATCH', args.pattern, 'COUNT', COUNT))
  end
  local value = call('HGET', hash, args.name)
  return '0', value and { args.name, value } or {}
end

local cursor, finished, work = args.cursor, 0, 0
for _, place in ipairs(args.places) do
  local subqueue = names.subqueue_of_view(place)
  local hash = place == subqueue and keys.LAST_PASSES(place) or keys.ENTRIES(place)
  local found
  cursor, found = matches(hash, cursor)
  for i = 1, #found, 2 do
    for _, name in ipairs(place == subqueue and { found[i] } or entries.key_names(found[i + 1])) do
      add(subqueue, name, found[i])
    end
  end
  if cursor ~= '0' then break end
  finished, work = finished + 1, work + (args.pattern and call('HLEN', hash) or 0)
  if work >= COUNT or #hits > messages.MOST_HITS then break end
end
return messages.SearchPage.new({ finished = finished, cursor = cursor, hits = hits })
