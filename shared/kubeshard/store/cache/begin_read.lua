-- Runs in one transaction with a command that reads a key's objects, and says whether that answer
-- can be used. With a `request`, it also asks the producers for the watch, and subscribes the key.
local keys = require('keys')
local leases = require('workqueue.leases')
local messages = require('cache.messages')
local requests = require('watches.requests')
local runtime = require('runtime')
local subscriptions = require('workqueue.subscriptions')
local timing = require('timing')

local args, call = runtime.args, redis.call

if args.request then
  local request = messages.WatchRequest.read(args.request)
  leases.require_held(request.key, request.token)
  requests.add(request.watch, args.view, request.scope)
  subscriptions.add(request.key, args.view .. '\t')
end
if call('SISMEMBER', keys.COMPLETE, args.view) == 0 then return messages.INCOMPLETE end

local hash = keys.OBJECTS(args.view, args.name)
if not args.reader or call('HLEN', hash) <= args.piece then return messages.WHOLE end
-- From now on, objects.lua notes each change of this hash for the reader.
call(
  'HSET',
  keys.READERS,
  args.reader,
  cmsgpack.pack({ hash = hash, expires_at = runtime.now + 2 * timing.LEASE_MS })
)
return messages.IN_PIECES
