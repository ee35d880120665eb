-- Says which subqueues the calling worker may take keys from.
local keys = require('keys')
local names = require('names')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

local eligibility = {
  -- A view of this worker that no producer fills, if keys are left waiting for that reason.
  view_without_producer = false,
}

-- The worker sends the UID of each of its clusters, or true if it has no way to read one.
local function has_the_right_cluster(cluster)
  local uid = args.clusters[cluster]
  if not uid or uid == true then return uid end
  local cached = call('HGET', keys.CLUSTERS, cluster)
  -- The keys that a purge has yet to remove are those of the cluster that had the name before.
  return uid == cached or (not cached and call('HEXISTS', keys.PURGES, cluster) == 0)
end

-- In `parked`, an empty cluster or controller stands for all of them.
local function is_left_alone(subqueue, cluster, controller)
  local parked = args.parked
  return parked[subqueue] or parked[cluster .. '\t'] or parked['\t' .. controller] or parked['\t']
end

local function look_up_views(subqueue)
  local cluster, controller = names.split_subqueue(subqueue)
  if is_left_alone(subqueue, cluster, controller) then return false end
  if not (args.controllers[controller] and has_the_right_cluster(cluster)) then return false end
  local views = {}
  for i, name in ipairs(args.controllers[controller]) do
    local view = cluster .. '\t' .. name
    views[i] = call('SISMEMBER', keys.COMPLETE, view) == 1 and view
    if not views[i] and call('SISMEMBER', keys.PRODUCED, view) == 0 then
      eligibility.view_without_producer = view
      return false
    end
  end
  return views
end

local known = {}

-- Returns the subqueue's views, with the controller's own first and false in place of one that is
-- being listed. Returns false if the worker cannot serve the subqueue. That is also so in an
-- upgrade while the producers fill other views than this worker reads: its keys are left to other
-- workers.
function eligibility.views_of(subqueue)
  if known[subqueue] == nil then known[subqueue] = look_up_views(subqueue) end
  return known[subqueue]
end

local quotas = args.quotas
local default_quota = quotas['\t'] or math.huge

-- How many more keys the worker has room for in the subqueue, its cluster and its controller.
function eligibility.quota_of(subqueue)
  local cluster, controller = names.split_subqueue(subqueue)
  return math.min(
    quotas[subqueue] or default_quota,
    quotas[cluster .. '\t'] or math.huge,
    quotas['\t' .. controller] or math.huge
  )
end

function eligibility.use_quota(subqueue, claimed)
  local cluster, controller = names.split_subqueue(subqueue)
  quotas[subqueue] = quotas[subqueue] or default_quota
  for _, share in ipairs({ subqueue, cluster .. '\t', '\t' .. controller }) do
    quotas[share] = quotas[share] and quotas[share] - claimed
  end
end

return eligibility
