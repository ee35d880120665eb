-- uses: epoch marks expectations suspects
-- Asks the workers to requeue all of a controller's keys. Returns about how many each cluster has.
local found = {}
for _, cluster in ipairs(args.clusters) do
  local lane = cluster .. '\t' .. args.controller
  if call('ZSCORE', SEEN, lane) then
    request_requeue(lane)
    pardon_lane(lane)
    found[#found + 1] = { cluster, call('HLEN', last_hash(lane)) }
  end
end
return found
