-- Which cluster each name stands for. CLUSTERS says where the cached data came from, and a name's
-- tenure says which cluster the producers have settled on. They differ only during a takeover.
local SAME, OTHER, UNKNOWN = 'same', 'other', 'unknown'

-- It holds `uid` and `level`, which identify the cluster; `since`, when it got the name; `heard_at`,
-- when a producer last read it under that name; and `contested`, if another has asked for the name.
local function tenure_key(cluster) return P .. 'tenure:' .. cluster .. '\t' end

local function tenure_of(cluster)
  local stored = call('GET', tenure_key(cluster))
  return stored and cmsgpack.unpack(stored)
end

-- `proof` is what a worker has read from its cluster of that name: a UID, or '/' and a level.
-- It is true if the worker has no way to tell.
local function compare_identity(cluster, proof)
  if proof == true then return SAME end
  local uid = call('HGET', CLUSTERS, cluster)
  if uid == proof then return SAME end
  local tenure = tenure_of(cluster)
  uid = uid or tenure and tenure.uid
  if not uid then return UNKNOWN end
  if string.sub(proof, 1, 1) ~= '/' then return uid == proof and SAME or OTHER end
  -- Without a level from the producers there is nothing to compare.
  if not tenure or tenure.level == '' then return SAME end
  if tenure.uid ~= uid then return UNKNOWN end
  return proof == '/' .. tenure.level and SAME or OTHER
end
