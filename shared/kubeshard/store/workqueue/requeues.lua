-- Runs all the keys of a subqueue again, as after a deploy. The keys are taken from what Redis
-- holds already, a page in each script, so no kind has to be listed.
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local queue = require('workqueue.due')
local runtime = require('runtime')
local state = require('workqueue.state')

local call = redis.call

local requeues = {}

-- Enqueues a key as if for the first time: its backoff starts over, and it is no longer slowed.
function requeues.start_over(key, priority, trigger)
  -- The count of a key that kills workers stays, since it has a pause of its own and no backoff.
  if call('HEXISTS', keys.FAILURES, key) == 1 and not call('ZSCORE', keys.BLAMED, key) then
    call('HSET', keys.FAILURES, key, 0)
  end
  call('HDEL', keys.STREAKS, key)
  -- Its state may say that other services are already right, which the new code has to check.
  local subqueue, name = names.split_key(key)
  if call('HEXISTS', keys.STATE(subqueue), name) == 1 then state.distrust(key) end
  queue.add(key, priority, trigger)
end

local function save_progress(subqueue, stage, cursor, trigger)
  local progress = { stage = stage, cursor = cursor, trigger = trigger }
  call('HSET', keys.REQUEUES, subqueue, cmsgpack.pack(progress))
end

-- A second request starts the first one over, so the two merge.
function requeues.request(subqueue, trigger) save_progress(subqueue, 1, '0', trigger) end

-- Each stage scans one hash. The first names every key that has an object of its own. The later
-- ones add the keys that have only a state, or only objects in one of `views`.
local function take_page(subqueue, views)
  local progress = cmsgpack.unpack(call('HGET', keys.REQUEUES, subqueue))
  local cluster = names.split_subqueue(subqueue)
  local hashes = { keys.LAST_PASSES(subqueue), keys.STATE(subqueue) }
  local hashes_by_name = #hashes
  for _, view in ipairs(views) do
    hashes[#hashes + 1] = keys.ENTRIES(cluster .. '\t' .. view)
  end
  local stage = math.min(progress.stage, #hashes)
  local cursor, found = unpack(call('HSCAN', hashes[stage], progress.cursor, 'COUNT', runtime.STEP))
  for i = 1, #found, 2 do
    for _, name in
      ipairs(stage <= hashes_by_name and { found[i] } or entries.key_names(found[i + 1]))
    do
      if stage == 1 or call('HEXISTS', hashes[1], name) == 0 then
        requeues.start_over(subqueue .. '\t' .. name, messages.BACKGROUND, progress.trigger)
      end
    end
  end
  if cursor == '0' then stage = stage + 1 end
  if stage > #hashes then
    call('HDEL', keys.REQUEUES, subqueue)
  else
    save_progress(subqueue, stage, cursor, progress.trigger)
  end
  return #found / 2
end

local COST_OF_A_PAGE = 10 -- in keys, so that many empty subqueues also use up a script's budget

-- Carries on with the requeues of the subqueues for which `can_serve(subqueue)` holds. `views` has,
-- by controller, the views to scan. Returns true if it has done anything.
function requeues.continue(can_serve, views)
  local budget = runtime.STEP
  for _, subqueue in ipairs(call('HRANDFIELD', keys.REQUEUES, runtime.STEP / COST_OF_A_PAGE)) do
    if budget > 0 and can_serve(subqueue) then
      local _, controller = names.split_subqueue(subqueue)
      budget = budget - COST_OF_A_PAGE - take_page(subqueue, views[controller] or {})
    end
  end
  return budget < runtime.STEP
end

return requeues
