-- Ending a key's lease.
local FAILURES = P .. 'failures' -- key -> how many passes in a row have failed
local STRAYS = P .. 'strays' -- key -> '', or the token of the claim that was told of its stray pass
local FORGET = -1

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
    local shard, lane = shard_of(key), string.match(key, '^[^\t]*\t[^\t]*')
    for _, priority in ipairs({ FRESH, BACKGROUND }) do call('ZREM', due_set(priority, shard, lane), key) end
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
  if summary ~= '' then call('HSET', last_hash(lane), name, now .. ' ' .. summary) end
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

local function return_overdue()
  for _, key in ipairs(call('ZRANGE', LEASES, 0, now, 'BYSCORE', 'LIMIT', 0, STEP)) do
    local was_resting = call('HEXISTS', HOLDERS, key) == 0
    end_lease(key)
    if was_resting then enqueue(key, FRESH) else mark(key, FRESH) end
  end
  for _, timer in ipairs(call('ZRANGE', TIMERS, 0, now, 'BYSCORE', 'LIMIT', 0, STEP)) do
    mark(string.sub(timer, 2), string.sub(timer, 1, 1) == RESYNC and BACKGROUND or FRESH)
    call('ZREM', TIMERS, timer)
  end
end
