-- Removing all that belongs to a scope, which is a cluster or a lane. While that goes on, none of
-- its watches can be opened.
local PURGING = P .. 'purging' -- scope -> the stage that has been reached, and its cursor

local function within(scope, name) return string.sub(name .. '\t', 1, #scope + 1) == scope .. '\t' end

-- Stops the scope's feeds and reads at once. A lane's views are retired like any unwanted ones.
local function begin_purge(scope)
  for _, set in ipairs({ COMPLETE, FED, LISTED, RETIRED }) do
    for _, view in ipairs(call('SMEMBERS', set)) do
      if within(scope, view) then call('SREM', set, view) end
    end
  end
  for _, hash in ipairs({ FEEDERS, POSITIONS, ORIGINS, KEPT, REQUESTS, CLUSTERS, ROUSING, REQUEUES }) do
    for _, name in ipairs(call('HKEYS', hash)) do
      if within(scope, name) then call('HDEL', hash, name) end
    end
  end
  requests_changed()
  call('HSET', PURGING, scope, '1 0')
end

local function purge_collection(scope, name, cursor)
  local is_hash = name == HOLDERS or name == STRAYS or name == FAILURES or name == STREAKS
    or name == SUSPECTS or name == STOPPED
  local scan = call(is_hash and 'HSCAN' or 'ZSCAN', name, cursor, 'COUNT', 2 * STEP)
  for i = 1, #scan[2], 2 do
    local member = scan[2][i]
    if within(scope, name == TIMERS and string.sub(member, 2) or member) then
      if name == FAILURES then forget_failures(member) else call(is_hash and 'HDEL' or 'ZREM', name, member) end
    end
  end
  return scan[1]
end

local function purge_keyspace(scope, cursor)
  local scan = call('SCAN', cursor, 'MATCH', P .. '*', 'COUNT', 4 * STEP)
  for _, name in ipairs(scan[2]) do
    local kind, rest = string.match(name, '^([%a_]+):(.*)', #P + 1)
    if kind == 'due' or kind == 'namespaces' then rest = string.match(rest, '^%d:%d+:(.*)') end
    if kind == 'lanes' then
      for _, lane in ipairs(call('ZRANGE', name, 0, -1)) do
        if within(scope, lane) then call('ZREM', name, lane) end
      end
    elseif kind and string.find(rest, '\t', 1, true) and within(scope, rest) then
      if kind == 'followed' then unfollow_all(rest) end
      call('UNLINK', name)
    end
  end
  return scan[1]
end

-- True if there was something to do.
local function purge_step()
  local scope, progress = unpack(call('HRANDFIELD', PURGING, 1, 'WITHVALUES'))
  if not scope then return false end
  local stages = { HOLDERS, LEASES, AGAIN, TIMERS, FAILURES, STRAYS, STREAKS, SUSPECTS, BLAMED, STOPPED, SIZES, WANTED, ASKED }
  local stage, cursor = string.match(progress, '(%d+) (%d+)')
  stage = tonumber(stage)
  repeat
    cursor = stages[stage] and purge_collection(scope, stages[stage], cursor) or purge_keyspace(scope, cursor)
    if cursor == '0' then stage = stage + 1 end
  until cursor ~= '0' or stage > #stages + 1
  if cursor == '0' then call('HDEL', PURGING, scope) else call('HSET', PURGING, scope, stage .. ' ' .. cursor) end
  return true
end
