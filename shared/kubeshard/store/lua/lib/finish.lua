-- Ending a key's lease.
local FORGET = -1
local RETRY_AFTER_BUG = 10000
local bugs = {} -- each a key, and the error that this script met with it
local any_stopped, any_suspects -- looked up once, when the first pass is finished

-- Runs `work(key, ...)`. If that fails, only this key fails, and the script goes on with the others.
local function isolated(work, key, ...)
  local succeeded, problem = pcall(work, key, ...)
  if succeeded then return end
  problem = type(problem) == 'table' and problem.err or tostring(problem)
  bugs[#bugs + 1] = { key, problem }
  call('HDEL', HOLDERS, key)
  call('ZREM', LEASES, key)
  call('ZREM', AGAIN, key)
  call('ZADD', TIMERS, now + RETRY_AFTER_BUG, RETRY .. key)
  call('HSET', FAILURES, key, (tonumber(call('HGET', FAILURES, key)) or 0) + 1)
  pcall(note_last_pass, key, 'error This is a bug in kubeshard: a Redis script failed (' .. problem .. ').')
end

local function end_lease(key)
  call('HDEL', HOLDERS, key)
  call('ZREM', LEASES, key)
  local priority = call('ZSCORE', AGAIN, key)
  if priority then
    call('ZREM', AGAIN, key)
    enqueue(key, priority)
  end
end

local function forget_failures(key)
  if call('HDEL', FAILURES, key) == 1 then
    call('ZREM', TIMERS, RETRY .. key)
    local job = 'key-' .. redis.sha1hex(key)
    call('ZREM', 'rq:failed:shard-' .. shard_of(key), job)
    call('DEL', 'rq:job:' .. job, 'rq:results:' .. job)
  end
end

-- Runs a key as if for the first time: its backoff starts over, and it is not slowed.
local function start_over(key, priority)
  if call('HEXISTS', FAILURES, key) == 1 then call('HSET', FAILURES, key, 0) end
  call('HDEL', STREAKS, key)
  -- Its record may tell it that there is nothing to do outside, which the pass should check.
  local lane, name = lane_and_name(key)
  if call('HEXISTS', kept_hash(lane), name) == 1 then call('HSET', STRAYS, key, '') end
  mark(key, priority)
end

-- A pass whose lease was lost with Redis's data may write no more, but keeps others off its key.
local function renew(key, token)
  local holder = call('HGET', HOLDERS, key)
  if not holder and now < claims_from then
    for _, priority in ipairs({ FRESH, BACKGROUND }) do
      call('ZREM', due_set(priority, shard_of(key), lane_and_namespace(key)), key)
    end
    call('HSET', HOLDERS, key, '!' .. token)
  elseif holder ~= token and holder ~= '!' .. token then
    return
  end
  call('ZADD', LEASES, now + LEASE, key)
end

-- Restores a worker's copy of a precious record. False once a later pass has replaced or dropped it.
local function put_back(key, shape, value)
  local lane, name = lane_and_name(key)
  local stored = call('HGET', kept_hash(lane), name)
  if stored or now >= claims_from then return stored == value end
  keep(key, shape, value)
  call('HSET', STRAYS, key, '') -- the copy may be a moment old
  mark(key, FRESH)
  return true
end

-- The fields are those of Outcome in queue.py.
local function finish(key, token, verdict, priority, delay, resync, replies, awaited_views, record, rest, outside, summary, streak)
  local holder = call('HGET', HOLDERS, key)
  if holder ~= token then
    if holder == '!' .. token then
      -- No other pass has run since the loss, and no listing would tell what this one did outside.
      if outside then keep(key, unpack(record)) end
      end_lease(key)
    end
    if outside then call('HSET', STRAYS, key, '') end
    -- It may have listed its failure after a successor's success, and only another takes that back.
    local listed = verdict == 'failed' and call('HEXISTS', FAILURES, key) == 1
    if outside or listed or holder == '!' .. token then mark(key, FRESH) end
    return
  end
  local lane, name = lane_and_name(key)
  if any_stopped == nil then
    any_stopped, any_suspects = call('EXISTS', STOPPED) == 1, call('EXISTS', SUSPECTS) == 1
  end
  if summary ~= '' then
    call('HSET', last_hash(lane), name, now .. ' ' .. summary)
    if string.find(summary, '^terminal ') then
      call('HSET', STOPPED, key, '')
    elseif any_stopped then
      call('HDEL', STOPPED, key)
    end
    if any_suspects then acquit(key, token) end
  end
  if resync == FORGET then -- its object has gone
    call('HDEL', last_hash(lane), name)
    call('ZREM', TIMERS, RETRY .. key, RESYNC .. key)
    call('UNLINK', P .. 'events:' .. key, echoes_set(key))
  end
  if streak == true then
    call('HDEL', STREAKS, key)
  elseif streak then
    call('HSET', STREAKS, key, cmsgpack.pack(streak))
  end
  for field, version in pairs(replies) do confirm(key, field, priority, version) end
  keep(key, unpack(record))
  if rest > 0 and delay ~= 0 and call('ZSCORE', AGAIN, key) then
    -- Left to run out with no holder, the lease gathers marks until then.
    call('HDEL', HOLDERS, key)
    call('ZADD', LEASES, now + rest, key)
  else
    end_lease(key)
  end
  if verdict == 'done' then
    forget_failures(key)
    if call('HGET', STRAYS, key) == token then call('HDEL', STRAYS, key) end
  elseif verdict == 'failed' then
    call('HINCRBY', FAILURES, key, 1)
  end
  if delay == 0 then
    mark(key, priority)
  elseif delay > 0 then
    call('ZADD', TIMERS, 'LT', now + delay, RETRY .. key)
  end
  if resync > 0 then call('ZADD', TIMERS, now + resync, RESYNC .. key) end
  for _, view in ipairs(awaited_views) do
    if call('SISMEMBER', COMPLETE, view) == 1 then
      mark(key, priority)
    elseif call('SISMEMBER', FED, view) == 1 or call('EXISTS', followers_set(view .. '\t')) == 1 then
      call('ZADD', waiting_set(view), 'LT', priority, key)
    else -- nobody has undertaken to list it, or asked for that
      call('ZADD', TIMERS, 'LT', now + 1000, RETRY .. key)
    end
  end
end

-- It comes before a worker's renewals, since a lone worker that has stalled renews its leases late.
local function count_lost_leases()
  local overdue = call('ZRANGE', LEASES, 0, now, 'BYSCORE', 'LIMIT', 0, STEP)
  for _, key in ipairs(overdue) do
    local holder = call('HGET', HOLDERS, key) -- a key that rests has none
    if holder then isolated(count_lost_lease, key, holder) end
  end
  return overdue
end

local function return_overdue(overdue)
  for _, key in ipairs(overdue) do
    if (tonumber(call('ZSCORE', LEASES, key)) or math.huge) <= now then
      end_lease(key)
      enqueue(key, FRESH)
    end
  end
  for _, timer in ipairs(call('ZRANGE', TIMERS, 0, now, 'BYSCORE', 'LIMIT', 0, STEP)) do
    mark(string.sub(timer, 2), string.sub(timer, 1, 1) == RESYNC and BACKGROUND or FRESH)
    call('ZREM', TIMERS, timer)
  end
end
