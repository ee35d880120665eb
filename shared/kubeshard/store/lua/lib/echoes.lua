-- The event that a key's own update causes is its echo. This tells when nothing else has woken a
-- key, so that self_waking.py can slow one that would keep itself busy for ever.
local STREAKS = P .. 'streaks' -- key -> a Streak of queue.py

-- Called before the updates are sent. The set is not started if the key has been woken already.
local function expect_echoes(key, echoes)
  local set = echoes_set(key)
  if #echoes > 0 and (not call('ZSCORE', AGAIN, key) or call('EXISTS', set) == 1) then
    for _, echo in ipairs(echoes) do call('SADD', set, echo[1] .. '\n' .. echo[2]) end
  end
end

local function is_echo(key, view, object)
  return call('SISMEMBER', echoes_set(key), view .. '\n' .. object) == 1
end

-- True if the key is being slowed, and its objects are exactly as its last pass left them.
-- Another's edit can arrive in one batch with an echo, and must not wait.
local function is_ignored(key, ignored)
  if #ignored == 0 or call('EXISTS', echoes_set(key)) == 0 then return false end
  for _, each in ipairs(ignored) do
    local view, object, digest = unpack(each)
    if string.sub(call('HGET', records_hash(view), object) or '', 5, 16) ~= digest then return false end
  end
  return true
end
