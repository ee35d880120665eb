-- Stores a suspect's present inputs. With `begins`, it also notes that the suspect's trial starts
-- now, and `beside` are the other suspects that are running on the same worker.
local keys = require('keys')
local leases = require('workqueue.leases')
local runtime = require('runtime')
local suspects = require('workqueue.suspects')

local args = runtime.args

leases.require_held(args.key, args.token)
local suspect = suspects.load(args.key)
if not suspect then return end
suspect.inputs, suspect.is_news = args.inputs, false
if args.begins then
  suspect.trial, suspect.alone = args.token, #args.beside == 0
  redis.call('ZADD', keys.BLAMED, 'XX', runtime.now, args.key)
end
suspects.save(args.key, suspect)
for _, key in ipairs(args.beside) do
  local other = suspects.load(key)
  if other then
    other.alone = false
    suspects.save(key, other)
  end
end
