-- Removes all that belongs to a scope: a cluster that has left or been rebuilt, or a controller
-- that no producer has any more. That takes many scripts, and meanwhile none of its watches can be
-- opened.
local history = require('workqueue.history')
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local passes = require('history.passes')
local requests = require('watches.requests')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')
local timers = require('workqueue.timers')

local call = redis.call

local purge = {}

local function save_progress(scope, stage, cursor)
  call('HSET', keys.PURGES, scope, cmsgpack.pack({ stage = stage, cursor = cursor }))
end

-- Removes the members of a small collection that belong to the scope.
local function remove_from(scope, collection, members, command)
  for _, member in ipairs(members) do
    if names.is_within(scope, member) then call(command, collection, member) end
  end
end

-- Stops all reads and writes of the scope's views at once.
function purge.begin(scope)
  for _, set in ipairs({ keys.COMPLETE, keys.PRODUCED, keys.LISTED, keys.RETIRED }) do
    remove_from(scope, set, call('SMEMBERS', set), 'SREM')
  end
  for _, hash in ipairs({
    keys.WATCH_HOLDERS,
    keys.POSITIONS,
    keys.ORIGINS,
    keys.STATE_SHAPES,
    keys.REQUESTS,
    keys.CLUSTERS,
    keys.FANOUTS,
    keys.REQUEUES,
    keys.DAEMON_SUBQUEUES,
  }) do
    remove_from(scope, hash, call('HKEYS', hash), 'HDEL')
  end
  requests.bump_version()
  save_progress(scope, 1, '0')
end

function purge.is_under_way(cluster)
  for _, scope in ipairs(call('HKEYS', keys.PURGES)) do
    if names.is_within(cluster, scope) then return true end
  end
  return false
end

-- Each stage below is a function that takes a scope and a cursor, does one page of its work, and
-- returns the next cursor. This makes the stage for a large collection that all scopes share.
local function stage_for(collection, scan, remove, name_of)
  return function(scope, cursor)
    local next_cursor, found = unpack(call(scan, collection, cursor, 'COUNT', 2 * runtime.STEP))
    for i = 1, #found, 2 do
      if names.is_within(scope, name_of and name_of(found[i]) or found[i]) then remove(found[i]) end
    end
    return next_cursor
  end
end

local function hash_stage(hash)
  return stage_for(hash, 'HSCAN', function(field) call('HDEL', hash, field) end)
end

local function sorted_set_stage(set, name_of)
  return stage_for(set, 'ZSCAN', function(member) call('ZREM', set, member) end, name_of)
end

-- Deletes the Redis keys that belong to the scope as a whole. Their names are a kind, a colon, and
-- then something with a tab in it that begins with the cluster.
local function own_keys_stage(scope, cursor)
  local prefix = KEYS[1]
  local next_cursor, found =
    unpack(call('SCAN', cursor, 'MATCH', prefix .. '*', 'COUNT', 4 * runtime.STEP))
  for _, name in ipairs(found) do
    local rest = string.match(name, '^[%a_]+:(.*\t.*)', #prefix + 1)
    if rest and names.is_within(scope, rest) then
      if name == keys.SUBSCRIPTIONS(rest) then subscriptions.clear(rest) end
      call('UNLINK', name)
    end
  end
  return next_cursor
end

local function due_subqueues_stage(scope)
  for shard = 0, runtime.shard_count - 1 do
    for _, priority in ipairs({ messages.FRESH, messages.BACKGROUND }) do
      local set = keys.DUE_SUBQUEUES(priority, shard)
      remove_from(scope, set, call('ZRANGE', set, 0, -1), 'ZREM')
    end
  end
  return '0'
end

local function all_stages()
  return {
    hash_stage(keys.LEASE_HOLDERS), -- first, so that running passes can write no more
    hash_stage(keys.VOIDED_HOLDERS),
    sorted_set_stage(keys.LEASES),
    sorted_set_stage(keys.DIRTY),
    sorted_set_stage(keys.TIMERS, function(timer) return select(2, timers.split(timer)) end),
    stage_for(keys.FAILURES, 'HSCAN', history.clear_failures),
    hash_stage(keys.STOPPED),
    hash_stage(keys.CAUSES),
    hash_stage(keys.AFTER_STALE_PASS),
    hash_stage(keys.STREAKS),
    hash_stage(keys.SUSPECTS),
    sorted_set_stage(keys.BLAMED),
    sorted_set_stage(keys.SIZES),
    sorted_set_stage(keys.WANTED),
    hash_stage(keys.ASKED_SCOPES),
    own_keys_stage,
    stage_for(keys.HISTORY_COUNTS, 'ZSCAN', passes.note_purged),
    sorted_set_stage(keys.UNUSED_SCOPES), -- to which `own_keys_stage` may add
    due_subqueues_stage,
  }
end

-- Does some of one purge. Returns false if there was none to do.
function purge.continue()
  local scope, stored = unpack(call('HRANDFIELD', keys.PURGES, 1, 'WITHVALUES'))
  if not scope then return false end
  local stages, progress = all_stages(), cmsgpack.unpack(stored)
  for stage = progress.stage, #stages do
    local cursor = stages[stage](scope, stage == progress.stage and progress.cursor or '0')
    if cursor ~= '0' then
      save_progress(scope, stage, cursor)
      return true
    end
  end
  call('HDEL', keys.PURGES, scope)
  return true
end

return purge
