-- Starts every script: reads the arguments and the clock, and notices when Redis has lost data.
local call = redis.call
local args = cmsgpack.unpack(ARGV[1])
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local microseconds = clock[1] * 1000000 + clock[2]
local STEP = 500 -- the most items that any loop takes on in one script

local META = P .. 'meta'
local LEASES = P .. 'leases' -- key -> when its lease ends
local HOLDERS = P .. 'holders' -- key -> the token of its claim
local PRODUCERS = P .. 'producers' -- producer -> when its lease ends
local WORKERS = P .. 'workers' -- worker -> when it counts as dead
local MEMBERS = P .. 'members' -- worker -> when it joined, and its fleet, shards, controllers and report
local GROUPS = P .. 'groups' -- producer -> a digest of the views that it wants
local REPORTS = P .. 'reports' -- producer -> a time, and the state of its watches then
local PROBLEMS = P .. 'problems' -- process -> until when they hold, and the problems that it reports
local FEEDERS = P .. 'feeders' -- watch -> the token of the producer that holds it
local POSITIONS = P .. 'positions' -- watch -> its checkpoint, or '~' and a listing's stamp
local WANTED = P .. 'wanted' -- watch -> when a producer last wanted it
local ORIGINS = P .. 'origins' -- watch -> the identity of the cluster that it was read from
local REQUESTS = P .. 'requests' -- watch that passes have asked for -> its view and scope
local ASKED = P .. 'asked' -- such a watch -> when it was last read, or seen to have followers
local CLUSTERS = P .. 'clusters' -- name -> the UID of its kube-system namespace
local SEEN = P .. 'seen' -- cluster or lane -> when a producer last wanted it
local KEPT = P .. 'kept' -- lane -> the shape of its keys' records
local READERS = P .. 'readers' -- a read in pieces -> the hash that it reads, and until when
local ROUSING = P .. 'rousing' -- subject with followers left to wake -> scans to go (1 digit), and cursor
local REQUEUES = P .. 'requeues' -- lane whose keys are all to run -> the stage reached, and its cursor
local FAILURES = P .. 'failures' -- key -> how many passes in a row have failed
local STOPPED = P .. 'stopped' -- key whose last pass raised TerminalError -> ''
local STRAYS = P .. 'strays' -- key -> '', or the token of the claim that was told of its stray pass
local SIZES = P .. 'sizes' -- view and namespace -> about how many bytes its cached objects take
local COMPLETE = P .. 'complete' -- the views that may be read
local FED = P .. 'fed' -- the views that a producer has undertaken to complete
local LISTED = P .. 'listed' -- the views whose keys have all been marked in this epoch

local function lane_and_name(key) return string.match(key, '^([^\t]*\t[^\t]*)\t(.*)') end
local function kept_hash(lane) return P .. 'kept:' .. lane end -- key's name -> its record
local function last_hash(lane) return P .. 'last:' .. lane end -- key's name -> its last pass

-- A second request starts the first one over, so the two merge.
local function request_requeue(lane) call('HSET', REQUEUES, lane, '1 0') end

local function requests_changed()
  call('HSET', META, 'requests', now .. '-' .. call('HINCRBY', META, 'request_changes', 1))
end

local server = call('INFO', 'server')
local run_id = string.match(server, '\nrun_id:(%x+)')
local meta = call('HMGET', META, 'run_id', 'shards', 'claims_from', 'alive_at')
if meta[2] and meta[2] ~= ARGV[2] then return redis.error_reply('SHARDS ' .. meta[2]) end
local shard_count, claims_from = tonumber(ARGV[2]), tonumber(meta[3])

-- Flushed, restarted or failed over: whatever is here may be older than what others have seen.
if meta[1] ~= run_id then
  -- Passes under the lost leases may still be running, so claims wait until those would have ended.
  claims_from = now + LEASE
  if args.unused then
    claims_from = now
  elseif not meta[1] and not string.find(call('INFO', 'commandstats'), 'cmdstat_zadd:') then
    -- This server has never held a lease, so any lease dates from before it started.
    local uptime = string.match(server, 'uptime_in_seconds:(%d+)') - 1
    claims_from = claims_from - math.max(0, uptime) * 1000
  end
  for _, lane in ipairs(call('HKEYS', KEPT)) do call('UNLINK', kept_hash(lane)) end
  call('UNLINK', HOLDERS, PRODUCERS, GROUPS, REPORTS, FEEDERS, POSITIONS, COMPLETE, LISTED, KEPT, READERS)
  call('HSET', META, 'run_id', run_id, 'shards', shard_count, 'claims_from', claims_from)
end
