-- Takes apart the names of keys, subqueues and views. keys.py says what those are made of.
local runtime = require('runtime')

local names = {}

-- Returns the key's subqueue and its name.
function names.split_key(key) return string.match(key, '^([^\t]*\t[^\t]*)\t(.*)') end

-- Returns the subqueue's cluster and its controller.
function names.split_subqueue(subqueue) return string.match(subqueue, '^([^\t]*)\t(.*)') end

-- For a key's name or an object: all that comes before the last slash, or '' if there is none.
function names.namespace_of(name) return string.match(name, '^(.*)/') or '' end

function names.shard_of(key)
  return tonumber(string.sub(redis.sha1hex(key), 1, 6), 16) % runtime.shard_count
end

function names.subqueue_of_view(view) return string.match(view, '^[^\t]*\t[^/]*') end

-- Whether a key, view, watch or subqueue belongs to the scope, which is a cluster or a subqueue.
function names.is_within(scope, name)
  return string.sub(name .. '\t', 1, #scope + 1) == scope .. '\t'
end

return names
