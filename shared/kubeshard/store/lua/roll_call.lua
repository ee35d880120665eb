-- uses: epoch
-- Gives a worker the installation's id and the clusters in which it is to answer the roll call, and
-- stores what it has found there.
local INSTALLATION = P .. 'installation' -- its id, and the run of the server that was told it
local DUTY_FOR = 3000

-- A copy of this database is another installation, so the id counts only in the server that stored it.
-- After a flush, restart or failover the workers bring it back. Ids sort by age, and the oldest wins.
local id, stored_by = unpack(call('HMGET', INSTALLATION, 'id', 'run_id'))
if stored_by ~= run_id or args.id ~= '' and args.id < id then
  id = args.id ~= '' and args.id or now .. '-' .. args.salt
  call('HSET', INSTALLATION, 'id', id, 'run_id', run_id)
end

-- first:<lane> exists while the installation is known to be the first that serves the lane.
for lane, holds_for in pairs(args.first) do
  if holds_for > 0 then call('SET', P .. 'first:' .. lane, 1, 'PX', holds_for) else call('DEL', P .. 'first:' .. lane) end
end

-- roll_call:<cluster and a digest of controllers> is the one worker that answers for all like it.
local duties = {}
for _, cluster in ipairs(args.clusters) do
  local duty = P .. 'roll_call:' .. cluster .. '\t' .. args.controllers
  if (call('GET', duty) or args.salt) == args.salt then
    call('SET', duty, args.salt, 'PX', DUTY_FOR)
    duties[#duties + 1] = cluster
  end
end
return { id, duties }
