-- Keeps the last hour's totals of passes, in a ring of buckets.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')

local call = redis.call

local activity = {}

-- Adds a worker's Tally to the present bucket.
function activity.add(tally)
  tally = messages.Tally.read(tally)
  local number = math.floor(runtime.now / messages.BUCKET_MS)
  local place = number % messages.BUCKETS
  local stored = call('HGET', keys.ACTIVITY, place)
  local before = stored and messages.Bucket.read(cmsgpack.unpack(stored))
  if before and before.number == number then
    for field, amount in pairs(messages.Tally.read(before.tally)) do
      tally[field] = tally[field] + amount
    end
  end
  local bucket = messages.Bucket.new({ number = number, tally = messages.Tally.new(tally) })
  call('HSET', keys.ACTIVITY, place, cmsgpack.pack(bucket))
  call('SET', keys.ACTIVITY_BEGAN, number, 'NX')
end

return activity
