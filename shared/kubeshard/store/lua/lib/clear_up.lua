-- Removing what no producer feeds any more, a step at each heartbeat.
local UNWANTED_AFTER, ABANDONED_AFTER = 1500, 600000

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
      by_lane[lane] = by_lane[lane] or {}
      by_lane[lane][view] = args.watches[i]
    end
  end
  return by_lane
end

local function remove_abandoned(watch)
  if settle(watch) then return end
  for _, view in ipairs(call('SMEMBERS', views_set(watch))) do retire(watch, view) end
  call('HDEL', FEEDERS, watch)
  call('HDEL', POSITIONS, watch)
  call('ZREM', WANTED, watch)
end

local function empty_retired(view)
  -- Keys that waited for this view run under whichever view has replaced it.
  local waiting = call('ZPOPMIN', waiting_set(view), STEP)
  for i = 1, #waiting, 2 do mark(waiting[i], BACKGROUND) end
  local records = call('HRANDFIELD', records_hash(view), 2 * STEP, 'WITHVALUES')
  for i = 1, #records, 2 do drop_object(view, records[i], records[i + 1]) end
  if #waiting + #records == 0 then call('SREM', RETIRED, view) end
end

local function clear_up()
  for _, watch in ipairs(args.watches) do call('ZADD', WANTED, now, watch) end
  local unwanted = call('ZRANGE', WANTED, 0, now - UNWANTED_AFTER, 'BYSCORE', 'WITHSCORES')
  local by_lane = #unwanted > 0 and own_views_by_lane()
  for i = 1, #unwanted, 2 do
    if now - unwanted[i + 1] > ABANDONED_AFTER then
      remove_abandoned(unwanted[i])
    else
      retire_superseded(unwanted[i], by_lane)
    end
  end
  local view = call('SRANDMEMBER', RETIRED)
  if view then empty_retired(view) end
end
