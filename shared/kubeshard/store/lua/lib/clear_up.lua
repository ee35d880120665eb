-- Removing what no producer feeds any more, a step at each heartbeat.
local UNWANTED_AFTER, UNASKED_AFTER, ABANDONED_AFTER = 1500, 10000, 600000

local function lane_of(view) return string.match(view, '^[^\t]*\t[^/]*') end

-- An upgrade has moved one of this producer's controllers to another watch. The old view would be
-- frozen, and passes may have read it already, so the new ones are listed again to mark every key.
local function retire_superseded(watch, by_lane)
  for _, old in ipairs(call('SMEMBERS', views_set(watch))) do
    for view, new_watch in pairs(by_lane[lane_of(old)] or {}) do
      retire(watch, old)
      call('SREM', COMPLETE, view)
      call('SREM', LISTED, view)
      call('HDEL', FEEDERS, watch, new_watch)
    end
  end
end

local function own_views_by_lane()
  local by_lane = {}
  for i, views in ipairs(args.views) do
    for _, view in ipairs(views) do
      local lane = lane_of(view)
      if not string.find(lane, '\t_asked$') then -- those come and go, and replace nothing
        by_lane[lane] = by_lane[lane] or {}
        by_lane[lane][view] = args.watches[i]
      end
    end
  end
  return by_lane
end

local function remove_watch(watch)
  if settle(watch) then return end
  for _, view in ipairs(call('SMEMBERS', views_set(watch))) do retire(watch, view) end
  for _, hash in ipairs({ FEEDERS, POSITIONS, ORIGINS }) do call('HDEL', hash, watch) end
  call('ZREM', WANTED, watch)
end

-- A key stops following while its pass runs, so a watch ends only when it is unasked at two looks.
local function end_unasked_watches()
  local stale = call('ZRANGE', ASKED, 0, now - UNASKED_AFTER / 2, 'BYSCORE', 'LIMIT', 0, STEP, 'WITHSCORES')
  for i = 1, #stale, 2 do
    local watch, request = stale[i], call('HGET', REQUESTS, stale[i])
    local view = request and cmsgpack.unpack(request)[1]
    if view and call('EXISTS', followers_set(view .. '\t')) == 1 then
      call('ZADD', ASKED, now, watch)
    elseif now - stale[i + 1] > UNASKED_AFTER then
      if view then call('SADD', views_set(watch), view) end -- keys may wait though none has fed it
      remove_watch(watch)
      call('HDEL', REQUESTS, watch)
      call('ZREM', ASKED, watch)
      requests_changed()
    end
  end
end

local function empty_retired(view)
  -- Keys that waited for this view run under whichever view has replaced it.
  local waiting = call('ZPOPMIN', waiting_set(view), STEP)
  for i = 1, #waiting, 2 do mark(waiting[i], BACKGROUND) end
  local records = call('HRANDFIELD', records_hash(view), 2 * STEP, 'WITHVALUES')
  for i = 1, #records, 2 do
    for _, name in ipairs(keys_of(records[i + 1])) do -- the new view may not have this key at all
      if call('HEXISTS', last_hash(lane_of(view)), name) == 1 then mark(lane_of(view) .. '\t' .. name, BACKGROUND) end
    end
    drop_object(view, records[i], records[i + 1])
  end
  if call('EXISTS', waiting_set(view), records_hash(view)) == 0 then call('SREM', RETIRED, view) end
  return #waiting + #records
end

-- True while there is more to remove.
local function clear_up()
  for _, scope in ipairs(args.scopes) do call('ZADD', SEEN, now, scope) end
  -- A cluster that has left goes in a moment, unless another producer still has it.
  for _, cluster in ipairs(args.left) do call('ZADD', SEEN, now - ABANDONED_AFTER + UNWANTED_AFTER, cluster) end
  local scope = call('ZRANGE', SEEN, 0, now - ABANDONED_AFTER, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if scope then
    for _, inner in ipairs(call('ZRANGE', SEEN, 0, -1)) do
      if within(scope, inner) then call('ZREM', SEEN, inner) end
    end
    begin_purge(scope)
  end
  for _, watch in ipairs(args.watches) do call('ZADD', WANTED, now, watch) end
  local unwanted = call('ZRANGE', WANTED, 0, now - UNWANTED_AFTER, 'BYSCORE', 'WITHSCORES')
  local by_lane = #unwanted > 0 and own_views_by_lane()
  for i = 1, #unwanted, 2 do
    if now - unwanted[i + 1] > ABANDONED_AFTER then
      remove_watch(unwanted[i])
    else
      retire_superseded(unwanted[i], by_lane)
    end
  end
  local removed = 0
  for _, view in ipairs(call('SRANDMEMBER', RETIRED, 50)) do
    if removed < STEP then removed = removed + empty_retired(view) end
  end
  return purge_step() or call('EXISTS', RETIRED) == 1
end
