-- Finding the key that kills its worker. A dying worker loses the leases of all its keys, so each
-- becomes a suspect, and its next pass is a trial. A suspect is blamed if it loses its lease again
-- in a trial that had no other suspect beside it. crashes.py and quarantine.py are the worker's side.
local SUSPECTS = P .. 'suspects' -- key -> its losses, the token of its trial, and what that started from
local BLAMED = P .. 'blamed' -- key -> when it is tried again
local FIRST_PAUSE, SECOND_PAUSE, LONGEST_PAUSE = 120000, 300000, 1800000

local function load_suspect(key)
  local stored = call('HGET', SUSPECTS, key)
  return stored and cmsgpack.unpack(stored)
end

local function save_suspect(key, suspect) call('HSET', SUSPECTS, key, cmsgpack.pack(suspect)) end

local function note_last_pass(key, summary)
  local lane, name = lane_and_name(key)
  call('HSET', last_hash(lane), name, now .. ' ' .. summary)
end

local function count_lost_lease(key, token)
  local suspect = load_suspect(key) or { losses = 0, trial = token, inputs = '' }
  if suspect.trial ~= token then return end -- its trial had not begun, or this is counted already
  suspect.losses, suspect.trial = suspect.losses + 1, ''
  if suspect.alone then
    local pause = suspect.losses <= 2 and FIRST_PAUSE or SECOND_PAUSE * 2 ^ (suspect.losses - 3)
    call('ZADD', BLAMED, now + math.min(pause, LONGEST_PAUSE), key)
    call('HINCRBY', FAILURES, key, 1)
    suspect.is_news = true
    -- What the pass itself has written must not be taken for somebody's edit.
    if call('EXISTS', expected_hash(key)) == 1 then suspect.inputs = '' end
    note_last_pass(key, 'crash It kills its worker, or stalls it for longer than a lease.')
  else
    note_last_pass(key, 'lost Its worker died or stalled during the pass.')
  end
  save_suspect(key, suspect)
  mark(key, FRESH)
end

-- For the claim: the fields of Suspicion in queue.py, or nothing if the key is no suspect.
local function suspicion_of(key)
  local suspect, retry_at = load_suspect(key), call('ZSCORE', BLAMED, key)
  return suspect and cmsgpack.pack({
    must_be_alone = suspect.losses > 1 or retry_at ~= false,
    wait_ms = math.max(0, (retry_at or now) - now),
    inputs = suspect.inputs,
    is_news = suspect.is_news or false,
  })
end

local function acquit(key, token)
  local suspect = load_suspect(key)
  if suspect and suspect.trial == token then
    call('HDEL', SUSPECTS, key)
    call('ZREM', BLAMED, key)
  end
end

-- Lets a blamed key be tried at once. If it kills a worker again, its pauses start from the first.
local function pardon(key)
  local suspect = call('ZSCORE', BLAMED, key) and load_suspect(key)
  if suspect then
    suspect.losses = 1
    save_suspect(key, suspect)
    call('ZADD', BLAMED, now, key)
  end
end

local function pardon_lane(lane)
  for _, key in ipairs(call('ZRANGE', BLAMED, 0, -1)) do
    if lane_and_name(key) == lane then pardon(key) end
  end
end
