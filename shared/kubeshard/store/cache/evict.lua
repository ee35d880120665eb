-- Removes an object from a view that is being listed. Its keys run once the view is complete.
local announce = require('scopes.announce')
local entries = require('cache.entries')
local keys = require('keys')
local messages = require('workqueue.messages')
local objects = require('cache.objects')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')

local call = redis.call

local LARGE_STATE = 16384

return function(target, object, entry)
  for _, name in ipairs(entries.key_names(entry)) do
    if target.has_scopes then
      announce.left(target.view, name, object)
    else
      subscriptions.announce(target, name, messages.FRESH, true, object)
    end
    -- No pass runs while Redis is full, so no pass could drop a key state that helps to fill it.
    if
      runtime.redis_is_full
      and target.subqueue ~= ''
      and call('HSTRLEN', keys.STATE(target.subqueue), name) > LARGE_STATE
    then
      call('HDEL', keys.STATE(target.subqueue), name)
    end
  end
  objects.drop(target.view, object, entry)
end
