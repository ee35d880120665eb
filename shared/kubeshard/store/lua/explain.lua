-- uses: epoch marks expectations cache echoes followers kept suspects finish
-- All that is known of one key, as the fields of KeyState in inspection.py.
local lane, name = args.lane, args.name
local cluster = string.match(lane, '^[^\t]*\t')

local function from_now(time) return time and time - now or false end

local watch_of, own_views = {}, {}
for _, watch in ipairs(call('ZRANGE', WANTED, 0, -1)) do
  if string.sub(watch, 1, #cluster) == cluster then
    for _, view in ipairs(call('SMEMBERS', views_set(watch))) do
      watch_of[view] = watch
      if string.sub(view, 1, #lane + 1) == lane .. '/' then own_views[#own_views + 1] = view end
    end
  end
end
if #own_views == 0 then return false end

-- The name may be that of an object whose key is called something else.
local function is_cached()
  for _, view in ipairs(own_views) do
    if call('EXISTS', related_hash(view, name)) == 1 then return true end
  end
end
local cached = is_cached()
if not cached and call('HEXISTS', last_hash(lane), name) == 0 then
  for _, view in ipairs(own_views) do
    local other = keys_of(call('HGET', records_hash(view), args.name))[1]
    if other then name, cached = other, true end
  end
end

local key = lane .. '\t' .. name
local shard = shard_of(key)
local due = call('ZSCORE', due_set(FRESH, shard, lane_and_namespace(key)), key)
  or call('ZSCORE', due_set(BACKGROUND, shard, lane_and_namespace(key)), key)

local read = {}
for _, view in ipairs(own_views) do read[view] = true end
for _, subject in ipairs(call('SMEMBERS', followed_set(key))) do read[string.match(subject, '^[^\t]*\t[^\t]*')] = true end
local views = {}
for view, watch in pairs(watch_of) do
  local awaited = call('ZSCORE', waiting_set(view), key)
  if read[view] or awaited then views[#views + 1] = { watch, call('SISMEMBER', COMPLETE, view), awaited and 1 or 0 } end
end

return {
  name, shard, cached and 1 or 0, from_now(due), call('HGET', HOLDERS, key), from_now(call('ZSCORE', LEASES, key)),
  call('ZSCORE', AGAIN, key) and 1 or 0, tonumber(call('HGET', FAILURES, key)) or 0,
  from_now(call('ZSCORE', TIMERS, RETRY .. key)), from_now(call('ZSCORE', TIMERS, RESYNC .. key)),
  call('HLEN', expected_hash(key)), call('HRANDFIELD', expected_hash(key), 5, 'WITHVALUES'), views,
  call('HGET', last_hash(lane), name) or '', math.max(0, claims_from - now),
  from_now(call('ZSCORE', BLAMED, key)), now,
}
