-- Leasing due keys to a worker, together with the objects that their passes will read.
local INCOMPLETE, NOT_SENT = 0, 1
local MOST_PER_KEY = 256 -- larger sets are read outside Lua, and only if the pass asks
local HELPING = 8 -- from one shard at a time, unless there is room for more from each
local WARM_FOR, HELP_AFTER = 5000, 50

local claims, room, objects_left, looks_left = {}, args.room, 8192, 2 * STEP
local unfed, bytes_left = '', 2 ^ 21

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
      local count = call('HLEN', hash)
      if count <= MOST_PER_KEY and count <= objects_left then
        found[i], objects_left = call('HVALS', hash), objects_left - count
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
      local body = call('HGET', related_hash(view, ''), object) or ''
      found[#found + 1], bytes_left = { view, object, body }, bytes_left - #body
    end
  end
  return found
end

local function take_turn(priority, shard, lane, most)
  local shape, eaches = call('HGET', KEPT, lane), call('HGETALL', each_hash(lane))
  local any_strays, any_streaks = call('EXISTS', STRAYS) == 1, call('EXISTS', STREAKS) == 1
  local due = due_set(priority, shard, lane)
  local popped = call('ZPOPMIN', due, most)
  for i = 1, #popped, 2 do
    local key = popped[i]
    local doubts = doubts_or_hold(key)
    local streak = any_streaks and call('HGET', STREAKS, key)
    local history, ignored = unpack(streak and cmsgpack.unpack(streak) or { '', {} })
    if doubts and not is_ignored(key, ignored) then
      call('ZADD', LEASES, now + LEASE, key)
      call('HSET', HOLDERS, key, args.token)
      unfollow_all(key)
      local name = string.sub(key, #lane + 2)
      local failures = tonumber(call('HGET', FAILURES, key)) or 0
      local record = shape and call('HGET', kept_hash(lane), name)
      local stray = any_strays and call('HEXISTS', STRAYS, key) or 0
      if stray == 1 then call('HSET', STRAYS, key, args.token) end
      claims[#claims + 1] = {
        key, shard, priority, now - popped[i + 1], failures, doubts, objects_for(served(lane), name),
        record and { shape, record } or {}, bytes_left > 0 and named_objects(eaches, key) or {}, stray,
        call('DEL', echoes_set(key)), history,
      }
      room = room - 1
    end
  end
  looks_left = looks_left - 1 - #popped / 2
  if call('EXISTS', due) == 1 then
    call('ZADD', lane_set(priority, shard), clock[1] * 1000000 + clock[2], lane)
    return true
  end
  call('ZREM', lane_set(priority, shard), lane)
end

-- Lanes take turns, the one that has waited longest first. True if the shard may have more.
local function claim_from(priority, shard, most)
  local lanes, others_room = {}, math.max(0, room - most)
  for _, lane in ipairs(call('ZRANGE', lane_set(priority, shard), 0, -1)) do
    if not is_full(lane) and served(lane) then lanes[#lanes + 1] = lane end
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
      local due = served(lane) and due_set(priority, shard, lane)
      local since = due and call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
      if since then
        if now - since >= HELP_AFTER then offer_jobs(shard, call('ZCARD', due)) end
        return true
      end
    end
  end
  return false
end
