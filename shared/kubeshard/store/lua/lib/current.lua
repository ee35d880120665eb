-- Whether a view is complete, and a live producer still wants the watch that feeds it.
local function is_current(view, watch)
  return call('SISMEMBER', COMPLETE, view) == 1
    and (tonumber(call('ZSCORE', WANTED, watch)) or 0) > now - LEASE
end
