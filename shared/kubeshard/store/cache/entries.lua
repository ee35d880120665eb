-- Takes a cache entry apart. messages.py describes its layout. '' stands for no entry.
local messages = require('cache.messages')

local STAMP_END = messages.STAMP_BYTES
local DIGEST_END = STAMP_END + messages.DIGEST_BYTES

local entries = {}

function entries.stamp(entry) return string.sub(entry, 1, STAMP_END) end

function entries.digest(entry) return string.sub(entry, STAMP_END + 1, DIGEST_END) end

function entries.without_stamp(entry) return string.sub(entry, STAMP_END + 1) end

-- The names of its keys, still packed.
function entries.packed_names(entry) return string.sub(entry, DIGEST_END + 1) end

function entries.key_names(entry)
  if not entry or entry == '' then return {} end
  return cmsgpack.unpack(entries.packed_names(entry))
end

function entries.with_key_names(entry, key_names)
  return string.sub(entry, 1, DIGEST_END) .. cmsgpack.pack(key_names)
end

-- True if the producer could not work out the object's keys.
function entries.lacks_names(entry) return #entry == DIGEST_END end

return entries
