-- Finds the key that kills its worker.
--
-- A dying worker loses the leases of all its keys, so each of them becomes a suspect. A suspect's
-- next pass is its trial. If it loses its lease again in a trial that had no other suspect beside
-- it, it is blamed and paused. The worker's side of this is in crashes.py and quarantine.py.
local history = require('workqueue.history')
local keys = require('keys')
local messages = require('workqueue.messages')
local names = require('names')
local queue = require('workqueue.due')
local reasons = require('history.messages')
local runtime = require('runtime')
local troubles = require('unwell.messages')
local unwell = require('unwell.index')

local call, now = redis.call, runtime.now

local FIRST_PAUSE, SECOND_PAUSE, LONGEST_PAUSE = 120000, 300000, 1800000

local suspects = {}

-- A suspect has these fields:
--   losses    how many leases it has lost
--   trial     the token of its trial that is under way, or ''
--   alone     whether no other suspect has run beside that trial
--   inputs, is_news    see Suspicion in messages.py
function suspects.load(key)
  local stored = call('HGET', keys.SUSPECTS, key)
  return stored and cmsgpack.unpack(stored)
end

function suspects.save(key, suspect) call('HSET', keys.SUSPECTS, key, cmsgpack.pack(suspect)) end

local function blame(key, suspect)
  local pause = suspect.losses <= 2 and FIRST_PAUSE or SECOND_PAUSE * 2 ^ (suspect.losses - 3)
  call('ZADD', keys.BLAMED, now + math.min(pause, LONGEST_PAUSE), key)
  history.count_failure(key)
  local cause = 'It kills its worker, or stalls it for longer than a lease.'
  history.note_unreported_pass(key, 'crash', cause)
  unwell.file(key, troubles.BLAMED, cause, '')
  suspect.is_news = true
  -- An edit of the key's object ends the pause. What the pass itself has written must not count as
  -- one, so in that case the next claim takes the inputs afresh.
  if call('EXISTS', keys.EXPECTED(key)) == 1 then suspect.inputs = '' end
end

function suspects.count_lost_lease(key, token)
  local suspect = suspects.load(key) or { losses = 0, trial = token, inputs = '' }
  -- With another token, its trial had not begun, or this loss is counted already.
  if suspect.trial ~= token then return end
  suspect.losses, suspect.trial = suspect.losses + 1, ''
  if suspect.alone then
    blame(key, suspect)
  else
    history.note_unreported_pass(key, 'lost', 'Its worker died or stalled during the pass.')
  end
  suspects.save(key, suspect)
  queue.add(key, messages.FRESH, reasons.RECOVERY)
end

-- The Suspicion for the key's claim, or false if the key is no suspect.
function suspects.suspicion_of(key)
  local suspect, paused_until = suspects.load(key), call('ZSCORE', keys.BLAMED, key)
  return suspect
    and messages.Suspicion.new({
      must_be_alone = suspect.losses > 1 or paused_until ~= false,
      wait_ms = math.max(0, (paused_until or now) - now),
      inputs = suspect.inputs,
      is_news = suspect.is_news or false,
    })
end

-- Called when a pass has ended with its lease intact.
function suspects.acquit(key, token)
  local suspect = suspects.load(key)
  if suspect and suspect.trial == token then
    call('HDEL', keys.SUSPECTS, key)
    call('ZREM', keys.BLAMED, key)
  end
end

-- Lets a blamed key be tried at once. If it kills a worker again, it gets the first pause again.
function suspects.pardon(key)
  local suspect = call('ZSCORE', keys.BLAMED, key) and suspects.load(key)
  if suspect then
    suspect.losses = 1
    suspects.save(key, suspect)
    call('ZADD', keys.BLAMED, now, key)
  end
end

function suspects.pardon_subqueue(subqueue)
  for _, key in ipairs(call('ZRANGE', keys.BLAMED, 0, -1)) do
    if names.is_within(subqueue, key) then suspects.pardon(key) end
  end
end

return suspects
