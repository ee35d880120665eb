-- Runs in one transaction with a command that reads a key's objects, and says whether that answer
-- can be used.
local keys = require('keys')
local messages = require('cache.messages')
local readers = require('cache.readers')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

if call('SISMEMBER', keys.COMPLETE, args.view) == 0 then return messages.INCOMPLETE end

local hash = keys.OBJECTS(args.view, args.name)
if not args.reader or call('HLEN', hash) <= args.piece then return messages.WHOLE end
readers.begin(args.reader, hash)
return messages.IN_PIECES
