-- A name's tenure says which cluster the producers read under that name. It has these fields:
--   uid, level   identify the cluster
--   since        when the cluster got the name
--   heard_at     when a producer last said that it reads this cluster under the name
--   contested    whether a producer has since found another cluster under the name
--   is_served    whether a watch has been opened under the name
local keys = require('keys')

local call = redis.call

local tenures = {}

function tenures.load(cluster)
  local stored = call('HGET', keys.TENURES, cluster)
  return stored and cmsgpack.unpack(stored)
end

function tenures.save(cluster, tenure)
  local packed = cmsgpack.pack(tenure)
  call('HSET', keys.TENURES, cluster, packed)
end

return tenures
