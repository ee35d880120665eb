-- Stores and removes the bodies of cached objects.
local entries = require('cache.entries')
local keys = require('keys')
local runtime = require('runtime')
local sizes = require('cache.sizes')

local call = redis.call

local objects = {}

local dropped = 0 -- from under how many keys

-- A pass reads a very large hash in pieces, and has to learn what has changed meanwhile (see
-- reading.py). Daemons follow a whole view in the same way (see daemons/changes.lua). This has, by
-- hash or view, those who are reading it now.
local readers

local function load_readers()
  readers = {}
  local found = call('HGETALL', keys.READERS)
  for i = 1, #found, 2 do
    local reader, reading = found[i], cmsgpack.unpack(found[i + 1])
    if reading.expires_at < runtime.now then
      call('HDEL', keys.READERS, reader)
      call('UNLINK', keys.CHANGED_WHILE_READING(reader))
    else
      local place = reading.hash or reading.view
      readers[place] = { reader, unpack(readers[place] or {}) }
    end
  end
end

local function tell_readers(view, hash, object)
  if not readers then load_readers() end
  if readers[view] then call('SADD', keys.CHANGED_WHILE_READING(view), object) end
  if not readers[hash] then return end
  for _, reader in ipairs(readers[hash]) do
    call('SADD', keys.CHANGED_WHILE_READING(reader), object)
  end
end

-- Stores the object under the key `name`, or removes it from there if `body` is nil. Pass `is_new`
-- if it is known not to be there yet, which saves a look at its former size.
function objects.store(view, name, object, body, is_new)
  local hash = keys.OBJECTS(view, name)
  sizes.note(view, name, object, is_new and 0 or call('HSTRLEN', hash, object), body and #body or 0)
  if body then
    call('HSET', hash, object, body)
  else
    call('HDEL', hash, object)
  end
  tell_readers(view, hash, object)
end

-- Stores objects that are not under the key `name` yet. `added` has each one's name and then its
-- body.
function objects.add_all(view, name, added)
  local hash = keys.OBJECTS(view, name)
  call('HSET', hash, unpack(added))
  for i = 1, #added, 2 do
    sizes.note(view, name, added[i], 0, #added[i + 1])
    tell_readers(view, hash, added[i])
  end
end

-- An object can have many keys. So a script that drops objects has to ask this between them.
function objects.has_dropped_enough() return dropped > 4 * runtime.STEP end

-- Removes the object's entry, and its body from under each of its keys.
function objects.drop(view, object, entry)
  for _, name in ipairs(entries.key_names(entry)) do
    objects.store(view, name, object)
    dropped = dropped + 1
  end
  call('HDEL', keys.ENTRIES(view), object)
end

return objects
