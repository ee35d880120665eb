-- Removing an object from a view that is being listed. Its keys run once the view is complete.
local LARGE_RECORD = 16384

local function evict(view, lane, each, object, record)
  for _, name in ipairs(keys_of(record)) do
    wake_name(view, lane, name, FRESH, true)
    -- No pass runs while Redis is full, so none could drop a record that helps to fill it.
    if FULL and lane ~= '' and call('HSTRLEN', kept_hash(lane), name) > LARGE_RECORD then
      call('HDEL', kept_hash(lane), name)
    end
  end
  if each ~= '' then wake_for(view, each .. object, FRESH, true) end
  drop_object(view, object, record)
end
