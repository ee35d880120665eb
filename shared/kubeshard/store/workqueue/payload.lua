-- Gathers the cached objects that are sent along with a claim, which saves most passes a round
-- trip. What does not fit into the limits below is left out, and the pass fetches it if it needs
-- it.
local keys = require('keys')
local messages = require('workqueue.messages')
local registry = require('scopes.registry')
local sizes = require('cache.sizes')

local call = redis.call

local MOST_OBJECTS_PER_VIEW, MOST_LARGE_BYTES = 256, 2 ^ 17
local objects_left, bytes_left = 8192, 2 ^ 23 -- for all the claims of one script

local payload = {}

-- Returns the bodies that the view has for the key, or NOT_SENT, and their number.
local function bodies_for(claim, view, name)
  local hash = keys.OBJECTS(view, name)
  local count, large = call('HLEN', hash), sizes.large_bytes(view, name)
  if large > MOST_LARGE_BYTES then
    claim.large_bytes = claim.large_bytes + large
    if large > messages.LARGEST_KEY_BYTES then
      table.insert(claim.oversized, messages.Oversized.new({ view = view, size = large }))
    end
  elseif count == 0 then
    return {}, 0
  elseif count <= MOST_OBJECTS_PER_VIEW and count <= objects_left and bytes_left > 0 then
    local bodies = call('HVALS', hash)
    objects_left = objects_left - count
    for _, body in ipairs(bodies) do
      bytes_left = bytes_left - #body
    end
    return bodies, count
  end
  return messages.NOT_SENT, count
end

-- Fills in the claim's `objects`, `large_bytes` and `oversized`.
function payload.add_objects(claim, views, name)
  -- Without an object of its own, a pass seldom reads anything else.
  local has_own_object = views[1]
  for i, view in ipairs(views) do
    claim.objects[i] = view and messages.NOT_SENT or messages.INCOMPLETE
    if view and has_own_object then
      local count
      claim.objects[i], count = bodies_for(claim, view, name)
      if i == 1 then has_own_object = count > 0 end
    end
  end
end

-- Fills in the claim's `named_objects`. `prefixes` is the subqueue's PER_OBJECT_PREFIXES, as a
-- list.
function payload.add_named_objects(claim, prefixes, key)
  for i = 1, #prefixes, 2 do
    local scope, prefix = prefixes[i], prefixes[i + 1]
    local object, hash = string.sub(key, #prefix + 1), nil
    if string.sub(key, 1, #prefix) == prefix then hash = registry.place_of(scope, object) end
    if hash ~= nil then
      local size = hash and call('HSTRLEN', hash, object) or 0
      if size > MOST_LARGE_BYTES then
        claim.large_bytes = claim.large_bytes + size
      elseif bytes_left > 0 then
        local body = hash and call('HGET', hash, object) or ''
        bytes_left = bytes_left - #body
        table.insert(
          claim.named_objects,
          messages.NamedObject.new({ view = scope, full_name = object, body = body })
        )
      end
    end
  end
end

return payload
