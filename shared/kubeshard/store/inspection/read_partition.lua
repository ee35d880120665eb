-- Returns a PartitionOverview. Its cost grows with the number of watches, and not with that of
-- keys. Without `sample`, it names no failing or stopped key.
local epoch = require('epoch')
local keys = require('keys')
local messages = require('inspection.messages')
local names = require('names')
local parts = require('cache.parts')
local pending = require('expectations.pending')
local runtime = require('runtime')

local call, sample = redis.call, runtime.args.sample

local UNHELD_SHOWN_FOR = 60000
local MOST_STOPPED_OR_BLAMED = 50

local function describe(found)
  for i, key in ipairs(found) do
    local subqueue, name = names.split_key(key)
    local last = call('HGET', keys.LAST_PASSES(subqueue), name)
    found[i] = messages.SampledKey.new({
      key = key,
      failures = call('HGET', keys.FAILURES, key) or 0,
      last = last and cmsgpack.unpack(last),
    })
  end
  return found
end

-- What no producer wants any more soon stops being shown. But if none is alive, nothing has been
-- given up on purpose, and the clusters must not vanish from the reports.
local wanted_since = runtime.args.has_producer and runtime.now - UNHELD_SHOWN_FOR or 0

local function wanted_controllers()
  local found, seen = {}, {}
  for _, scope in ipairs(call('ZRANGE', keys.SCOPES, wanted_since, '+inf', 'BYSCORE')) do
    local controller = string.match(scope, '\t(.*)')
    if controller and not seen[controller] then
      found[#found + 1], seen[controller] = controller, true
    end
  end
  return found
end

local memory = call('INFO', 'memory')
local overview = {
  watches = call('ZRANGE', keys.WANTED, wanted_since, '+inf', 'BYSCORE'),
  listed_watches = {},
  controllers = wanted_controllers(),
  claims_in = math.max(0, epoch.claims_from - runtime.now),
  running = call('ZCOUNT', keys.LEASES, runtime.now, '+inf'), -- a dead worker's have run out
  pending_writes = 0,
  longest_write_wait = 0,
  failing = call('HLEN', keys.FAILURES),
  failing_keys = describe(call('HRANDFIELD', keys.FAILURES, sample and runtime.STEP or 0)),
  stopped = call('HLEN', keys.STOPPED),
  stopped_keys = describe(call('HRANDFIELD', keys.STOPPED, sample and MOST_STOPPED_OR_BLAMED or 0)),
  blamed_keys = describe(call('ZRANGE', keys.BLAMED, 0, MOST_STOPPED_OR_BLAMED - 1)),
  is_full = runtime.redis_is_full,
  used_memory = string.match(memory, '\nused_memory:(%d+)'),
  max_memory = string.match(memory, '\nmaxmemory:(%d+)'),
  largest = {},
}
for _, watch in ipairs(overview.watches) do
  -- A watch's views become complete together, so one of them speaks for all.
  local view = call('SRANDMEMBER', keys.VIEWS(watch))
  if view and (call('SISMEMBER', keys.COMPLETE, view) == 1 or parts.is_listed(watch, view)) then
    table.insert(overview.listed_watches, watch)
  end
  overview.pending_writes = overview.pending_writes + call('ZCARD', keys.AWAITED(watch))
  overview.longest_write_wait = math.max(overview.longest_write_wait, pending.longest_wait(watch))
end
local sizes = call('ZRANGE', keys.SIZES, 0, messages.MOST_SIZES - 1, 'REV', 'WITHSCORES')
for i = 1, #sizes, 2 do
  table.insert(overview.largest, messages.Size.new({ place = sizes[i], size = sizes[i + 1] }))
end
return messages.PartitionOverview.new(overview)
