-- uses: epoch cache
-- Before a producer follows a watch: checks which cluster it is, and which views it will feed.
-- Returns the stored position, and whether the watch can be resumed from there.
local CLUSTERS = P .. 'clusters' -- name -> the UID of its kube-system namespace

if fenced() then return redis.error_reply('FENCED watch') end

if call('HGET', CLUSTERS, args.cluster) ~= args.identity then
  local known = call('HGETALL', CLUSTERS)
  for i = 1, #known, 2 do
    if known[i + 1] == args.identity then
      if (tonumber(call('ZSCORE', P .. 'clusters_seen', known[i])) or 0) > now - LEASE then
        return { 'duplicate', known[i] }
      end
      call('HDEL', CLUSTERS, known[i])
    end
  end
  -- The name is new or points at another cluster: nothing cached under it can be trusted.
  local prefix = args.cluster .. '\t'
  for _, watch in ipairs(call('HKEYS', POSITIONS)) do
    if string.sub(watch, 1, #prefix) == prefix then
      call('HDEL', POSITIONS, watch)
      for _, view in ipairs(call('SMEMBERS', views_set(watch))) do retire(watch, view) end
    end
  end
  call('HSET', CLUSTERS, args.cluster, args.identity)
end

local fed, resumable = {}, true
for _, view in ipairs(args.views) do
  fed[view] = true
  call('SADD', views_set(args.watch), view)
  call('SADD', FED, view)
  call('SREM', RETIRED, view)
  resumable = resumable and call('SISMEMBER', COMPLETE, view) == 1
end
for _, view in ipairs(call('SMEMBERS', views_set(args.watch))) do
  if not fed[view] then retire(args.watch, view) end
end
return { resumable and 'resume' or 'list', call('HGET', POSITIONS, args.watch) or '' }
