-- Says where one object's daemon runs, for `explain`. Returns false if it has none.
local holders = require('daemons.holders')
local keys = require('keys')
local messages = require('daemons.messages')
local names = require('names')
local runtime = require('runtime')

local call = redis.call

local subqueue, object = names.split_key(runtime.args.key)
local token = holders.token_of(subqueue, object)
if not token then return false end
local holder = holders.live(subqueue, token)
local error = holder and call('HGET', keys.FAILING_DAEMONS(subqueue), object)
local has_ended = call('SISMEMBER', keys.ENDED_DAEMONS(subqueue), object) == 1
local state = error and messages.FAILING or has_ended and messages.ENDED or messages.RUNNING
return messages.ObjectDaemon.new({
  worker = holder and holder.worker or '',
  state = holder and state or messages.RELEASED,
  error = error or '',
})
