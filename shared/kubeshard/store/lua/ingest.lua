-- uses: epoch marks expectations cache echoes followers rouse
-- Applies one batch of a watch or listing. A script that fails keeps its earlier writes, so keys
-- are marked first and the checkpoint moves last. Returns how many objects changed, whether
-- expectations are left to settle, and whether the objects with unknown keys have changed.
if fenced() then return redis.error_reply('FENCED watch') end
local listing = not args.next_position
local changed, unkeyed_changed = 0, 0

for _, batch in ipairs(args.batches) do
  -- With `each`, every object has a key that begins so, and others hear only of comings and goings.
  local view, lane, each, written, records, bodies = unpack(batch)
  local hash, woken = records_hash(view), {}
  local first = listing and call('SISMEMBER', LISTED, view) == 0
  local priority = first and BACKGROUND or FRESH

  local function wake(names, object, is_update)
    for _, name in ipairs(names) do
      if woken[name] ~= priority then
        local key = lane .. '\t' .. name
        local urgency = written and not listing and priority_of_change(key, args.watch, object) or priority
        if is_update and lane ~= '' and is_echo(key, view, object) then
          enqueue(key, urgency)
        else
          woken[name] = urgency
          wake_name(view, lane, name, urgency, listing)
        end
      end
    end
  end

  local stored = call('HMGET', hash, unpack(args.objects))
  local any_unkeyed = call('EXISTS', unkeyed_hash(view)) == 1
  for i, object in ipairs(args.objects) do
    local old, record = stored[i] or '', records[i]
    -- Its keys could not be worked out, so it stays with those that it had.
    if #record == 16 then
      record = old ~= '' and record .. string.sub(old, 17) or ''
      call('HSET', unkeyed_hash(view), object, bodies[i])
      unkeyed_changed = 1
    elseif any_unkeyed and call('HDEL', unkeyed_hash(view), object) == 1 then
      unkeyed_changed = 1
    end
    local differs = old ~= record and string.sub(old, 5) ~= string.sub(record, 5)
    if differs or written or listing then
      local names = keys_of(record)
      local news = differs and (each == '' or old == '' or record == '')
      local stays = string.sub(old, 17) == string.sub(record, 17) -- with the same keys
      if news or first then wake(names, object, stays and not listing) end
      if each ~= '' and (differs or (first and record ~= '')) then wake_for(view, each .. object, priority, listing) end
      if differs and old ~= '' and not stays then
        if news then wake(keys_of(old), object) end
        drop_object(view, object, old)
      end
      if differs or written then
        for _, name in ipairs(names) do store_body(view, name, object, bodies[i], not stays) end
      end
      if record ~= '' and (differs or listing) then call('HSET', hash, object, record) end
      if differs then changed = changed + 1 end
    end
  end
end

local more = false
if not listing then
  more = settle(args.watch, args.next_position)
  call('HSET', POSITIONS, args.watch, args.next_position)
end
save_sizes()
signal()
return { changed, more and 1 or 0, unkeyed_changed }
