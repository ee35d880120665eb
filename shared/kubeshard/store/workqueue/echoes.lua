-- The watch event that a key's own update causes is its echo. This module tells when nothing but
-- echoes has enqueued a key, so that self_waking.py can slow one that keeps itself busy for ever.
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('workqueue.messages')
local triggers = require('history.triggers')

local call = redis.call

local echoes = {}

-- Called with a list of Echo before the updates are sent.
function echoes.expect(key, expected)
  for _, each in ipairs(expected) do
    local echo = messages.Echo.read(each)
    call('SADD', keys.ECHOES(key), echo.view .. '\n' .. echo.full_name)
  end
end

-- For a key that is being claimed. Returns 1 if only echoes have enqueued it, and otherwise 0.
function echoes.take(key, trigger)
  return call('DEL', keys.ECHOES(key)) == 1 and triggers.is_nothing_new(trigger) and 1 or 0
end

function echoes.is_echo(key, view, object)
  return call('SISMEMBER', keys.ECHOES(key), view .. '\n' .. object) == 1
end

-- True if a key with this Streak need not run: only echoes have enqueued it, and its objects are
-- exactly as its last pass left them. The second check is needed because somebody else's edit can
-- arrive in the same batch as an echo.
function echoes.can_skip(key, streak, trigger)
  if #streak.ignored == 0 or not triggers.is_nothing_new(trigger) then return false end
  if call('EXISTS', keys.ECHOES(key)) == 0 then return false end
  for _, each in ipairs(streak.ignored) do
    local echo = messages.IgnoredEcho.read(each)
    if
      entries.digest(call('HGET', keys.ENTRIES(echo.view), echo.full_name) or '') ~= echo.digest
    then
      return false
    end
  end
  return true
end

return echoes
