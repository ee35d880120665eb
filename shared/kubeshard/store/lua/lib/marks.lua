-- Making keys due, and telling workers. A key is 'cluster \t controller \t name'; its first two
-- parts are its lane. A key is in at most one of: due fresh, due background, leased.
local FRESH, BACKGROUND = '0', '1'
local AGAIN = P .. 'again' -- key -> the priority with which it was marked while leased
local TIMERS = P .. 'timers' -- kind of timer and key -> when it fires
local RETRY, RESYNC, HELD = 't', 'r', 'x'
local WARM = P .. 'warm' -- shard -> until when its signals skip RQ
local KEYS_PER_JOB, MOST_JOBS = 64, 4

-- A key's namespace is all of its name before the last slash. It is '' if there is no slash.
local function due_set(priority, shard, lane, namespace) -- key -> since when it is due
  return P .. 'due:' .. priority .. ':' .. shard .. ':' .. lane .. '\t' .. namespace
end

local function namespace_set(priority, shard, lane) -- namespace with due keys -> its place in line
  return P .. 'namespaces:' .. priority .. ':' .. shard .. ':' .. lane
end

local function lane_and_namespace(key)
  local lane, name = lane_and_name(key)
  return lane, string.match(name, '^(.*)/') or ''
end

local function lane_set(priority, shard) -- lane with due keys -> when it last had a turn
  return P .. 'lanes:' .. priority .. ':' .. shard
end

local function shard_of(key)
  return tonumber(string.sub(redis.sha1hex(key), 1, 6), 16) % shard_count
end

local touched = {}

local function enqueue(key, priority)
  if call('ZSCORE', LEASES, key) then
    call('ZADD', AGAIN, 'LT', priority, key)
    return
  end
  local shard, lane, namespace = shard_of(key), lane_and_namespace(key)
  if priority == FRESH then
    call('ZREM', due_set(BACKGROUND, shard, lane, namespace), key)
  elseif call('ZSCORE', due_set(FRESH, shard, lane, namespace), key) then
    return
  end
  local due, line = due_set(priority, shard, lane, namespace), namespace_set(priority, shard, lane)
  if call('ZADD', due, 'NX', now, key) == 1 then
    local is_first = call('ZADD', line, 'NX', microseconds, namespace) == 1
      and call('ZADD', lane_set(priority, shard), 'NX', 0, lane) == 1
    -- A background key behind others is found by whoever was told of those.
    if is_first or priority == FRESH then touched[line] = { shard, lane, due } end
  end
end

-- About how many of a lane's keys are due: those of one namespace, and one for each other.
local function rough_backlog(line, due) return call('ZCARD', due) + call('ZCARD', line) - 1 end

-- The views and objects that a key has updated. It exists only while nothing else has woken the key.
local function echoes_set(key) return P .. 'echoes:' .. key end

-- Enqueues a key for any other cause than its own update.
local function mark(key, priority)
  call('DEL', echoes_set(key))
  enqueue(key, priority)
end

-- Keeps the shard's RQ queue in step with its backlog. The fields are those of rq.job.Job.
local function offer_jobs(shard, backlog)
  local name = 'shard-' .. shard
  local queue = 'rq:queue:' .. name
  for _ = call('LLEN', queue) + 1, math.min(MOST_JOBS, math.ceil(backlog / KEYS_PER_JOB)) do
    local id = 'drain-' .. now .. '-' .. call('HINCRBY', META, 'jobs', 1)
    -- [function, instance, arguments, keywords], with the nil and the empty map spelled out.
    local data = '\148' .. cmsgpack.pack('kubeshard_workers.jobs.drain') .. '\192'
      .. cmsgpack.pack({ shard }) .. '\128'
    call('HSET', 'rq:job:' .. id, 'data', data, 'origin', name, 'status', 'queued',
      'description', 'drain shard ' .. shard, 'created_at', ARGV[3], 'enqueued_at', ARGV[3])
    call('EXPIRE', 'rq:job:' .. id, 60) -- a worker may die between taking it and starting it
    call('RPUSH', queue, id)
    call('SADD', 'rq:queues', queue)
  end
end

-- Ends every script that marks. A signal may be lost: the workers' tick finds the keys anyway.
local function signal()
  for line, place in pairs(touched) do
    local shard, lane, due = unpack(place)
    if call('EXISTS', line) == 1 then
      if (tonumber(call('HGET', WARM, shard)) or 0) > now then
        local bell = P .. 'bell:' .. shard .. ':' .. string.match(lane, '\t(.*)')
        if call('EXISTS', bell) == 0 then call('RPUSH', bell, shard) end
      else
        offer_jobs(shard, rough_backlog(line, due))
      end
    end
  end
end

local function waiting_set(view) -- key that runs once the view is complete -> its priority
  return P .. 'waiting:' .. view
end

local function wake_for(view, key, priority, listing)
  if listing then call('ZADD', waiting_set(view), 'LT', priority, key) else mark(key, priority) end
end
