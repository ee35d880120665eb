-- Called before a watch is opened. It refuses a cluster that does not hold the name. If the same
-- cluster is already served under another name, it returns that name.
local keys = require('keys')
local runtime = require('runtime')
local tenures = require('fleet.tenures')
local timing = require('timing')

local args = runtime.args

local tenure = tenures.load(args.cluster)
if tenure and tenure.uid ~= args.uid then runtime.refuse('FENCED tenure') end
if not tenure or tenure.is_served or not args.is_served then return end

for _, name in ipairs(redis.call('HKEYS', keys.TENURES)) do
  local other = tenures.load(name)
  if other.uid == args.uid and other.is_served then
    if other.heard_at > runtime.now - timing.LEASE_MS then return name end
    other.is_served = false -- the cluster has been renamed
    tenures.save(name, other)
  end
end
tenure.is_served = true
tenures.save(args.cluster, tenure)
