-- A pass reads a very large hash in pieces. Meanwhile objects.lua notes each change of that hash.
local keys = require('keys')
local runtime = require('runtime')
local timing = require('timing')

local call = redis.call

local readers = {}

function readers.begin(reader, hash)
  local reading = { hash = hash, expires_at = runtime.now + 2 * timing.LEASE_MS }
  call('HSET', keys.READERS, reader, cmsgpack.pack(reading))
end

-- Returns the objects that have changed, or false if the read has taken too long to know.
function readers.finish(reader)
  local changed = call('SMEMBERS', keys.CHANGED_WHILE_READING(reader))
  call('UNLINK', keys.CHANGED_WHILE_READING(reader))
  return call('HDEL', keys.READERS, reader) == 1 and changed
end

return readers
