-- Leasing due keys to a worker, together with the objects that their passes will read.
local INCOMPLETE, NOT_SENT = 0, 1
local MOST_PER_KEY = 256 -- larger sets are read outside Lua, and only if the pass asks
local MOST_LARGE_BYTES = 2 ^ 17 -- likewise, and the claim then has their size in their place
local HELPING = 8 -- from one shard at a time, unless there is room for more from each
local WARM_FOR, HELP_AFTER = 5000, 50

local claims, room, objects_left, looks_left = {}, args.room, 8192, 2 * STEP
local unfed, bytes_left = '', 2 ^ 23

-- The lane's views, the controller's own first, with false for one that is incomplete. Nil unless
-- the worker has its cluster and controller, in the version whose views the producers feed: in an
-- upgrade, the keys are left to the workers that can read them.
local function look_up_views(lane)
  local cluster, controller = string.match(lane, '^([^\t]*)\t(.*)')
  if args.parked[lane] or args.parked[cluster .. '\t'] then return end
  if not (args.clusters[cluster] and args.controllers[controller]) then return end
  if compare_identity(cluster, args.clusters[cluster]) ~= SAME then return end
  local views = {}
  for i, name in ipairs(args.controllers[controller]) do
    local view = cluster .. '\t' .. name
    views[i] = call('SISMEMBER', COMPLETE, view) == 1 and view
    if not views[i] and call('SISMEMBER', FED, view) == 0 then
      unfed = view
      return
    end
  end
  return views
end

local known_views = {}

local function served(lane)
  if known_views[lane] == nil then known_views[lane] = look_up_views(lane) or false end
  return known_views[lane]
end

-- Whether the lane, its cluster or its controller already has its share of the worker's threads.
local function is_full(lane)
  local cluster, controller = string.match(lane, '^([^\t]*\t)(.*)')
  return args.full[lane] or args.full[cluster] or args.full['\t' .. controller]
end

local function objects_for(views, name)
  local found, wanted = {}, true
  for i, view in ipairs(views) do
    found[i] = view and NOT_SENT or INCOMPLETE
    if view and wanted then
      local hash = related_hash(view, name)
      local count, large = call('HLEN', hash), large_bytes(view, name)
      if large > MOST_LARGE_BYTES then
        found[i] = large
      elseif count == 0 or (count <= MOST_PER_KEY and count <= objects_left and bytes_left > 0) then
        found[i], objects_left = call('HVALS', hash), objects_left - count
        for _, body in ipairs(found[i]) do bytes_left = bytes_left - #body end
      end
      -- Without an object of its own, a pass seldom reads anything else.
      if i == 1 and count == 0 then wanted = false end
    elseif i == 1 then
      wanted = false
    end
  end
  return found
end

-- The key's object in each complete view that wakes a key for each of its objects.
local function named_objects(eaches, key)
  local found = {}
  for i = 1, #eaches, 2 do
    local view, prefix = eaches[i], eaches[i + 1]
    if string.sub(key, 1, #prefix) == prefix and call('SISMEMBER', COMPLETE, view) == 1 then
      local object = string.sub(key, #prefix + 1)
      local hash = related_hash(view, '')
      local size = large_bytes(view, '') > MOST_LARGE_BYTES and call('HSTRLEN', hash, object) or 0
      if size > MOST_LARGE_BYTES then
        found[#found + 1] = { view, object, size }
      elseif bytes_left > 0 then
        local body = call('HGET', hash, object) or ''
        found[#found + 1], bytes_left = { view, object, body }, bytes_left - #body
      end
    end
  end
  return found
end

-- The lane's next namespaces, without those that the worker asks to pass over.
local function next_namespaces(line, lane, most)
  local found = {}
  for _, namespace in ipairs(call('ZRANGE', line, 0, most + args.busy_count - 1)) do
    if #found < most and not args.busy[lane .. '\t' .. namespace] then found[#found + 1] = namespace end
  end
  return found
end

local function take_turn(priority, shard, lane, most)
  local shape, eaches = call('HGET', KEPT, lane), call('HGETALL', each_hash(lane))
  local any_marked = call('EXISTS', STRAYS, STREAKS, SUSPECTS) > 0

  local function lease(key, due_since)
    local doubts = doubts_or_hold(key)
    local streak = any_marked and call('HGET', STREAKS, key)
    local history, ignored = unpack(streak and cmsgpack.unpack(streak) or { '', {} })
    if not doubts or is_ignored(key, ignored) then return end
    unfollow_all(key)
    local name = string.sub(key, #lane + 2)
    local failures = tonumber(call('HGET', FAILURES, key)) or 0
    local record = shape and call('HGET', kept_hash(lane), name)
    local stray = any_marked and call('HEXISTS', STRAYS, key) or 0
    if stray == 1 then call('HSET', STRAYS, key, args.token) end
    claims[#claims + 1] = {
      key, shard, priority, now - due_since, failures, doubts, objects_for(served(lane), name),
      record and { shape, record } or {}, named_objects(eaches, key), stray,
      call('DEL', echoes_set(key)), history, any_marked and suspicion_of(key) or '',
    }
    call('ZADD', LEASES, now + LEASE, key)
    call('HSET', HOLDERS, key, args.token)
    room = room - 1
  end

  -- Namespaces take turns too, so that one tenant's backlog does not keep another waiting.
  local line = namespace_set(priority, shard, lane)
  local namespaces = next_namespaces(line, lane, most)
  for i, namespace in ipairs(namespaces) do
    local due, share = due_set(priority, shard, lane, namespace), math.ceil(most / (#namespaces - i + 1))
    local popped = call('ZPOPMIN', due, share)
    for j = 1, #popped, 2 do isolated(lease, popped[j], popped[j + 1]) end
    most, looks_left = most - #popped / 2, looks_left - math.max(1, #popped / 2)
    if #popped == 2 * share and call('EXISTS', due) == 1 then
      call('ZADD', line, microseconds, namespace)
    else
      call('ZREM', line, namespace)
    end
  end
  looks_left = looks_left - 1
  if call('EXISTS', line) == 1 then
    call('ZADD', lane_set(priority, shard), microseconds, lane)
    return true
  end
  call('ZREM', lane_set(priority, shard), lane)
end

local function can_claim(priority, shard, lane)
  return not is_full(lane) and served(lane)
    and (args.busy_count == 0 or #next_namespaces(namespace_set(priority, shard, lane), lane, 1) > 0)
end

-- Lanes take turns, the one that has waited longest first. True if the shard may have more.
local function claim_from(priority, shard, most)
  local lanes, others_room = {}, math.max(0, room - most)
  for _, lane in ipairs(call('ZRANGE', lane_set(priority, shard), 0, -1)) do
    if can_claim(priority, shard, lane) then lanes[#lanes + 1] = lane end
    if #lanes == most then break end
  end
  if #lanes > 0 then call('HSET', WARM, shard, now + WARM_FOR) end
  local more = #lanes == most
  for i, lane in ipairs(lanes) do
    if room == others_room or looks_left <= 0 then return true end
    more = take_turn(priority, shard, lane, math.ceil((room - others_room) / (#lanes - i + 1))) or more
  end
  return more
end

-- Shards get equal helpings, so that keys run in about the order in which they fell due.
local function claim(priority, shards)
  while #shards > 0 do
    local most, unfinished = math.max(HELPING, math.ceil(room / #shards)), {}
    for _, shard in ipairs(shards) do
      if room == 0 or looks_left <= 0 then return end
      if claim_from(priority, shard, math.min(most, room)) then unfinished[#unfinished + 1] = shard end
    end
    shards = unfinished
  end
end

-- False if the shard holds nothing for this worker. Keys that are kept waiting draw other workers.
local function survey(shard)
  for _, priority in ipairs({ FRESH, BACKGROUND }) do
    for _, lane in ipairs(call('ZRANGE', lane_set(priority, shard), 0, -1)) do
      local line = namespace_set(priority, shard, lane)
      local namespace = served(lane) and call('ZRANGE', line, 0, 0)[1]
      if namespace then
        local due = due_set(priority, shard, lane, namespace)
        local since = call('ZRANGE', due, 0, 0, 'WITHSCORES')[2] or now
        if now - since >= HELP_AFTER then offer_jobs(shard, rough_backlog(line, due)) end
        return true
      end
    end
  end
  return false
end
