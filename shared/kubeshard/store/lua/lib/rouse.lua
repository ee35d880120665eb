-- Waking a subject's followers. One script takes on only so many, and workers go on with the rest.
local wakes_left = 2 * STEP

local function rouse_from(subject, cursor, priority)
  local scan = call('SSCAN', followers_set(subject), cursor, 'COUNT', wakes_left)
  local view = #scan[2] > 0 and string.match(subject, '^[^\t]*\t[^\t]*')
  local listing = view and call('SISMEMBER', COMPLETE, view) == 0 and call('SISMEMBER', FED, view) == 1
  for _, key in ipairs(scan[2]) do wake_for(view, key, priority, listing) end
  wakes_left = wakes_left - #scan[2]
  return scan[1]
end

local function rouse(subject, priority)
  local unfinished = call('HGET', ROUSING, subject)
  if unfinished then -- starting over instead would never reach the last ones of a busy subject
    call('HSET', ROUSING, subject, '2' .. string.sub(unfinished, 2))
  elseif wakes_left > 0 then
    local cursor = rouse_from(subject, '0', priority)
    if cursor ~= '0' then call('HSET', ROUSING, subject, '1' .. cursor) end
  elseif call('EXISTS', followers_set(subject)) == 1 then
    call('HSET', ROUSING, subject, '10')
  end
end

-- Wakes the lane's key of that name. A shared view has no lane of its own, only followers.
local function wake_name(view, lane, name, priority, listing)
  if lane == '' then return rouse(view .. '\t' .. name, priority) end
  wake_for(view, lane .. '\t' .. name, priority, listing)
end

-- True while some are left.
local function rouse_more()
  local unfinished = call('HRANDFIELD', ROUSING, STEP, 'WITHVALUES')
  for i = 1, #unfinished, 2 do
    if wakes_left <= 0 then break end
    local subject, scans = unfinished[i], tonumber(string.sub(unfinished[i + 1], 1, 1))
    local cursor = rouse_from(subject, string.sub(unfinished[i + 1], 2), BACKGROUND)
    if cursor == '0' then scans = scans - 1 end
    if scans == 0 then call('HDEL', ROUSING, subject) else call('HSET', ROUSING, subject, scans .. cursor) end
  end
  return #unfinished > 0 and call('EXISTS', ROUSING) == 1
end
