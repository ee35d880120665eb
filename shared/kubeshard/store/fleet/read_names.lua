-- For each of a worker's clusters, says which cluster the producers read under that name.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')
local tenures = require('fleet.tenures')

local found = {}
for i, cluster in ipairs(runtime.args.clusters) do
  local tenure = tenures.load(cluster) or { uid = '', level = '' }
  tenure.is_named = redis.call('ZSCORE', keys.NAMED, cluster) ~= false
  found[i] = messages.Settled.new(tenure)
end
return found
