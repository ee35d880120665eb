-- The record that each key may keep. A lane's records all have one shape.
local function keep(key, shape, value)
  if not shape then return end
  local lane, name = lane_and_name(key)
  if call('HGET', KEPT, lane) ~= shape then
    call('UNLINK', kept_hash(lane))
    call('HSET', KEPT, lane, shape)
  end
  if value == '' then call('HDEL', kept_hash(lane), name) else call('HSET', kept_hash(lane), name, value) end
end

local function holds_lease(key, token)
  return call('HGET', HOLDERS, key) == token and tonumber(call('ZSCORE', LEASES, key)) > now
end
