-- Replaces the problems that a process wants `status` to show.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')
local timing = require('timing')

local args, call = runtime.args, redis.call

if #args.problems == 0 then return call('HDEL', keys.PROBLEMS, args.process) end
local problems =
  messages.Problems.new({ expires_at = runtime.now + timing.LEASE_MS, texts = args.problems })
call('HSET', keys.PROBLEMS, args.process, cmsgpack.pack(problems))
-- A process that dies does not take its problems back.
call('PEXPIRE', keys.PROBLEMS, timing.LEASE_MS)
