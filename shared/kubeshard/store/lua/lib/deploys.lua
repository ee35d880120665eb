-- Reconciling every key after a deploy. Nothing tells new code from old for certain, since a library
-- or a variable may be all that differs. But the last old worker of a rollout is the oldest worker,
-- so when the oldest one goes, its controllers' keys are requeued.

local function member(worker)
  local stored = call('HGET', MEMBERS, worker)
  if not stored then return end
  local joined_at, fleet, shards, controllers, unserved = unpack(cmsgpack.unpack(stored))
  return { joined_at = joined_at, fleet = fleet, shards = shards, controllers = controllers, unserved = unserved or {} }
end

local function serves(worker, lane)
  local cluster, controller = string.match(lane, '^([^\t]*)\t(.*)')
  return cluster and worker.controllers[controller] and not (worker.unserved[cluster] or worker.unserved[lane])
end

-- Whether older workers serve all that this one did of a lane.
local function has_elders(gone, lane, others)
  local covered = {}
  for _, other in ipairs(others) do
    if other.joined_at < gone.joined_at and other.fleet == gone.fleet and serves(other, lane) then
      if #other.shards == shard_count then return true end
      for _, shard in ipairs(other.shards) do covered[shard] = true end
    end
  end
  for _, shard in ipairs(gone.shards) do
    if not covered[shard] then return false end
  end
  return true
end

-- A worker that has died may have been killed by a blamed key, so only one that leaves pardons those.
local function remove_worker(worker, has_left)
  local gone, others = member(worker), {}
  call('ZREM', WORKERS, worker)
  call('HDEL', MEMBERS, worker)
  if not gone then return end
  for _, other in ipairs(call('HKEYS', MEMBERS)) do others[#others + 1] = member(other) end
  for _, lane in ipairs(call('ZRANGE', SEEN, 0, -1)) do
    if serves(gone, lane) and not has_elders(gone, lane, others) then
      request_requeue(lane)
      if has_left then pardon_lane(lane) end
    end
  end
end

-- Returns when this worker joined. The worker brings that back, so it keeps its age through a flush.
local function renew_membership()
  local joined_at = args.member[1] > 0 and args.member[1] or microseconds
  call('HSET', MEMBERS, args.worker, cmsgpack.pack({ joined_at, unpack(args.member, 2) }))
  call('ZADD', WORKERS, now + LEASE, args.worker)
  for _, dead in ipairs(call('ZRANGE', WORKERS, 0, now, 'BYSCORE')) do remove_worker(dead) end
  return joined_at
end

-- Takes one page of one of the hashes that name a lane's keys. Returns how many entries it had.
local function requeue_page(lane, views)
  local stage, cursor = string.match(call('HGET', REQUEUES, lane), '(%d+) (%d+)')
  local hashes = { last_hash(lane), kept_hash(lane) }
  for _, view in ipairs(views) do
    hashes[#hashes + 1] = records_hash(string.match(lane, '^[^\t]*\t') .. view)
  end
  stage = math.min(stage, #hashes)
  local scan = call('HSCAN', hashes[stage], cursor, 'COUNT', STEP)
  for i = 1, #scan[2], 2 do
    for _, name in ipairs(stage <= 2 and { scan[2][i] } or keys_of(scan[2][i + 1])) do
      -- The first hash has every key with an object of its own. The others add those without one.
      if stage == 1 or call('HEXISTS', hashes[1], name) == 0 then start_over(lane .. '\t' .. name, BACKGROUND) end
    end
  end
  if scan[1] == '0' then stage = stage + 1 end
  if stage > #hashes then call('HDEL', REQUEUES, lane) else call('HSET', REQUEUES, lane, stage .. ' ' .. scan[1]) end
  return #scan[2] / 2
end

-- Goes on with the requeues that this worker could run. True if it has done some of one.
local function requeue_more()
  local left = STEP
  for _, lane in ipairs(call('HRANDFIELD', REQUEUES, STEP / 10)) do
    if left > 0 and served(lane) then
      left = left - 10 - requeue_page(lane, args.scanned_views[string.match(lane, '\t(.*)')] or {})
    end
  end
  return left < STEP
end
