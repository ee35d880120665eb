-- Timers that enqueue a key later. A key can have one of each kind.
local keys = require('keys')
local runtime = require('runtime')

local call = redis.call

local timers = {
  RETRY = 'retry', -- a backoff, or `ctx.again_after`
  RESYNC = 'resync',
  HOLD = 'hold', -- the key waits for the cache to show a write, but no longer than this
}

local function member(kind, key) return kind .. '\t' .. key end

-- Returns the timer's kind and its key.
function timers.split(timer) return string.match(timer, '^([^\t]*)\t(.*)') end

function timers.set(kind, key, time) call('ZADD', keys.TIMERS, time, member(kind, key)) end

function timers.set_unless_sooner(kind, key, time)
  call('ZADD', keys.TIMERS, 'LT', time, member(kind, key))
end

-- Returns whether there was such a timer.
function timers.cancel(kind, key) return call('ZREM', keys.TIMERS, member(kind, key)) == 1 end

function timers.time_of(kind, key) return call('ZSCORE', keys.TIMERS, member(kind, key)) end

-- Calls `action(kind, key)` for timers whose time has come, and removes them.
function timers.fire(action)
  for _, timer in
    ipairs(call('ZRANGE', keys.TIMERS, 0, runtime.now, 'BYSCORE', 'LIMIT', 0, runtime.STEP))
  do
    action(timers.split(timer))
    call('ZREM', keys.TIMERS, timer)
  end
end

return timers
