-- Tells a worker the installation's id, and in which clusters it is the one to look for other
-- installations. It also stores what the worker has found there.
local keys = require('keys')
local messages = require('fleet.installation')
local runtime = require('runtime')

local args, call = runtime.args, redis.call

local DUTY_LASTS = 3000

-- A copy of this database is another installation, so an id counts only in the server that stored
-- it. After a flush, restart or failover, the workers bring it back. Ids sort by age, and the
-- oldest wins.
local run_id = runtime.run_id
local id, stored_by = unpack(call('HMGET', keys.INSTALLATION, 'id', 'run_id'))
if stored_by ~= run_id or (args.id ~= '' and args.id < id) then
  id = args.id ~= '' and args.id or runtime.now .. '-' .. args.worker
  call('HSET', keys.INSTALLATION, 'id', id, 'run_id', run_id)
end

for subqueue, milliseconds in pairs(args.first_for) do
  if milliseconds > 0 then
    call('SET', keys.IS_FIRST(subqueue), 1, 'PX', milliseconds)
  else
    call('DEL', keys.IS_FIRST(subqueue))
  end
end

-- Of the workers that have the same controllers, only one looks in each cluster.
local duties = {}
for _, cluster in ipairs(args.clusters) do
  local duty = keys.ROLL_CALL_DUTY(cluster, args.controllers)
  if (call('GET', duty) or args.worker) == args.worker then
    call('SET', duty, args.worker, 'PX', DUTY_LASTS)
    duties[#duties + 1] = cluster
  end
end
return messages.Duties.new({ installation = id, run_id = run_id, clusters = duties })
