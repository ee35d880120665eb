-- Returns the KeyFacts of one key, or false if no producer has its controller in its cluster.
local entries = require('cache.entries')
local epoch = require('epoch')
local keys = require('keys')
local messages = require('inspection.messages')
local names = require('names')
local parts = require('cache.parts')
local passes = require('history.passes')
local queue = require('workqueue.due')
local registry = require('scopes.registry')
local runtime = require('runtime')
local timers = require('workqueue.timers')

local call, now, subqueue = redis.call, runtime.now, runtime.args.subqueue

local MOST_WRITES = 5

-- The watches of each view in the cluster, and the controller's own views among those.
local watches_of, own_views = {}, {}
local cluster = names.split_subqueue(subqueue)
for _, watch in ipairs(call('ZRANGE', keys.WANTED, 0, -1)) do
  for _, view in
    ipairs(names.is_within(cluster, watch) and call('SMEMBERS', keys.VIEWS(watch)) or {})
  do
    if not watches_of[view] then
      watches_of[view] = {}
      if names.subqueue_of_view(view) == subqueue then own_views[#own_views + 1] = view end
    end
    table.insert(watches_of[view], watch)
  end
end
if #own_views == 0 then return false end

-- Returns the key's name, and whether it has cached objects. The name that was asked for may also
-- be that of a watched object, such as a pod, whose key is called something else.
local function resolve(name)
  for _, view in ipairs(own_views) do
    if call('EXISTS', keys.OBJECTS(view, name)) == 1 then return name, true end
  end
  local has_never_run = call('HEXISTS', keys.LAST_PASSES(subqueue), name) == 0
  for _, view in ipairs(has_never_run and own_views or {}) do
    local key_name = entries.key_names(call('HGET', keys.ENTRIES(view), name))[1]
    if key_name then return key_name, true end
  end
  return name, false
end

local name, is_cached = resolve(runtime.args.name)
local key = subqueue .. '\t' .. name

local function views_of_key()
  -- By view. `read` is a view, or a scope of `ctx.watch`, which counts for the view that has it.
  local states, found = {}, {}
  local function note(read, is_read)
    local scope = registry.look_up(read)
    local view = scope and scope.view or read
    local is_awaited = call('ZSCORE', keys.WAITING(read), key) ~= false
    if watches_of[view] and (is_read or is_awaited) then
      local state = states[view] or { is_complete = true }
      state.is_complete = state.is_complete and call('SISMEMBER', keys.COMPLETE, read) == 1
      state.is_awaited = state.is_awaited or is_awaited
      states[view] = state
    end
  end
  for view in pairs(watches_of) do
    note(view, names.subqueue_of_view(view) == subqueue)
  end
  for _, topic in ipairs(call('SMEMBERS', keys.SUBSCRIPTIONS(key))) do
    note(string.match(topic, '^[^\t]*\t[^\t]*'), true)
  end
  for _, scope in ipairs(call('HKEYS', keys.PER_OBJECT_PREFIXES(subqueue))) do
    note(scope, false)
  end
  for view, state in pairs(states) do
    for _, watch in ipairs(watches_of[view]) do
      local has_done_its_part = parts.is_listed(watch, view)
      found[#found + 1] = messages.ReadView.new({
        watch = watch,
        is_complete = state.is_complete or has_done_its_part,
        is_awaited = state.is_awaited and not has_done_its_part,
      })
    end
  end
  return found
end

local function some_writes()
  local found, sample = {}, call('HRANDFIELD', keys.EXPECTED(key), MOST_WRITES, 'WITHVALUES')
  for i = 1, #sample, 2 do
    found[#found + 1] =
      messages.PendingWrite.new({ write = sample[i], expectation = cmsgpack.unpack(sample[i + 1]) })
  end
  return found
end

local function from_now(time) return time and time - now end

local last = call('HGET', keys.LAST_PASSES(subqueue), name)
return messages.KeyFacts.new({
  now = now,
  name = name,
  shard = names.shard_of(key),
  is_cached = is_cached,
  due_at = from_now(queue.due_since(key)),
  holder = call('HGET', keys.LEASE_HOLDERS, key) or call('HGET', keys.VOIDED_HOLDERS, key),
  lease_ends_at = from_now(call('ZSCORE', keys.LEASES, key)),
  is_dirty = call('ZSCORE', keys.DIRTY, key) ~= false,
  failures = call('HGET', keys.FAILURES, key) or 0,
  retry_at = from_now(timers.time_of(timers.RETRY, key)),
  resync_at = from_now(timers.time_of(timers.RESYNC, key)),
  paused_until = from_now(call('ZSCORE', keys.BLAMED, key)),
  claims_from = from_now(epoch.claims_from),
  pending_writes = call('HLEN', keys.EXPECTED(key)),
  some_writes = some_writes(),
  views = views_of_key(),
  last = last and cmsgpack.unpack(last),
  history = passes.of(key),
})
