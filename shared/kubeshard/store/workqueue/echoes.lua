-- The watch event that a key's own update causes is its echo. This module tells when nothing but
-- echoes has enqueued a key, so that self_waking.py can slow one that keeps itself busy for ever.
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('workqueue.messages')

local call = redis.call

local echoes = {}

-- Called with a list of Echo before the updates are sent. If something else has already enqueued
-- the key during this pass, its next pass is not only an echo, and nothing is noted.
function echoes.expect(key, expected)
  if
    #expected > 0 and (not call('ZSCORE', keys.DIRTY, key) or call('EXISTS', keys.ECHOES(key)) == 1)
  then
    for _, each in ipairs(expected) do
      local echo = messages.Echo.read(each)
      call('SADD', keys.ECHOES(key), echo.view .. '\n' .. echo.full_name)
    end
  end
end

function echoes.is_echo(key, view, object)
  return call('SISMEMBER', keys.ECHOES(key), view .. '\n' .. object) == 1
end

-- True if a key with this Streak need not run: only echoes have enqueued it, and its objects are
-- exactly as its last pass left them. The second check is needed because somebody else's edit can
-- arrive in the same batch as an echo.
function echoes.can_skip(key, streak)
  if #streak.ignored == 0 or call('EXISTS', keys.ECHOES(key)) == 0 then return false end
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
