-- uses: epoch marks expectations cache echoes followers kept suspects finish purge identities
-- Before a producer follows a watch: checks which cluster it is, and which views it will feed.
-- Returns the stored position, and whether the watch can be resumed from there.
if fenced() then return redis.error_reply('FENCED watch') end

local function being_purged()
  for _, scope in ipairs(call('HKEYS', PURGING)) do
    if within(scope, args.cluster) or within(args.cluster, scope) then return true end
  end
end
if being_purged() then return redis.error_reply('FENCED purge') end

-- Only the cluster that the producers have settled on may be read, or cause the purge below.
local tenure = tenure_of(args.place)
if tenure and tenure.uid ~= args.identity then return redis.error_reply('FENCED tenure') end

-- A watch that is read from another cluster says nothing about its own.
local known_as = call('HGET', CLUSTERS, args.cluster)
if not args.elsewhere and known_as ~= args.identity then
  local known = call('HGETALL', CLUSTERS)
  for i = 1, #known, 2 do
    if known[i + 1] == args.identity then
      if (tonumber(call('ZSCORE', SEEN, known[i])) or 0) > now - LEASE then
        return { 'duplicate', known[i] }
      end
      call('HDEL', CLUSTERS, known[i])
    end
  end
  if known_as then -- the name points at another cluster now, so nothing under it can be trusted
    begin_purge(args.cluster)
    return redis.error_reply('FENCED purge')
  end
  call('HSET', CLUSTERS, args.cluster, args.identity)
end

local fed, resumable = {}, call('HGET', ORIGINS, args.watch) == args.identity
for i, view in ipairs(args.views) do
  fed[view] = true
  local lane = string.match(args.each[i], '^[^\t]*\t[^\t]*')
  if lane then
    call('HSET', each_hash(lane), view, args.each[i])
    call('SET', P .. 'wakes:' .. view, lane)
  end
  call('SADD', views_set(args.watch), view)
  call('SADD', FED, view)
  call('SREM', RETIRED, view)
  if not resumable then call('SREM', COMPLETE, view) end
end
for _, view in ipairs(args.views) do resumable = resumable and call('SISMEMBER', COMPLETE, view) == 1 end
call('HSET', ORIGINS, args.watch, args.identity)
for _, view in ipairs(call('SMEMBERS', views_set(args.watch))) do
  if not fed[view] then retire(args.watch, view) end
end
return { resumable and 'resume' or 'list', call('HGET', POSITIONS, args.watch) or '' }
