-- Gives a producer its share of the watches. `groups` has the live producers, each with a digest of
-- the views that it wants. A watch whose holder is not among them is free.
local clean_up = require('watches.clean_up')
local epoch = require('epoch')
local keys = require('keys')
local messages = require('watches.messages')
local names = require('names')
local requests = require('watches.requests')
local runtime = require('runtime')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

-- If all workers have died, the next one must not mistake their silence for an outage of Redis.
if now - (epoch.alive_at or 0) < timing.LEASE_MS / 2 then
  call('HSET', keys.META, 'alive_at', now)
end

local reply = {
  requests = false,
  held = {},
  missing_views = {},
  has_more_to_remove = false,
  with_unfilled_scopes = {},
}

-- A producer with an old list of requests would want the wrong watches, so it gets the new one
-- first.
clean_up.end_unused_requests()
reply.requests_version = requests.version()
if reply.requests_version ~= args.requests_version then
  reply.requests = requests.all()
  return messages.Share.new(reply)
end

local wanted = {}
for i, each in ipairs(args.watches) do
  wanted[i] = messages.WantedWatch.read(each)
end
reply.has_more_to_remove = clean_up.step(wanted, args.scopes, args.departed_clusters)

-- Returns the watch's holder and its token, which is the holder's name, a slash and a number.
local function holder_of(watch)
  local token = call('HGET', keys.WATCH_HOLDERS, watch)
  return token and string.match(token, '^[^/]*'), token
end

local function hold(watch, token)
  table.insert(reply.held, messages.HeldWatch.new({ watch = watch, token = token }))
end

-- Returns a MissingView for each wanted view that the watch's holder does not fill, and whether the
-- caller wants all the views that the holder does fill.
local function compare_with_holder(each)
  local filled, has_controller, missing = {}, {}, {}
  local stored = call('SMEMBERS', keys.VIEWS(each.watch))
  for _, view in ipairs(stored) do
    filled[view], has_controller[names.subqueue_of_view(view)] = true, true
  end
  for _, view in ipairs(#stored > 0 and each.views or {}) do
    if not filled[view] then
      local has_other_version = has_controller[names.subqueue_of_view(view)] or false
      missing[#missing + 1] = messages.MissingView.new({
        watch = each.watch,
        view = view,
        has_other_version = has_other_version,
      })
    end
  end
  return missing, #stored + #missing == #each.views
end

local free = {}
for _, each in ipairs(wanted) do
  local holder, token = holder_of(each.watch)
  if holder == args.producer and #reply.held < args.share and not each.is_barred then
    hold(each.watch, token)
    if call('EXISTS', keys.UNFILLED(each.views[1])) == 1 then
      table.insert(reply.with_unfilled_scopes, each.watch)
    end
  elseif holder == args.producer then
    call('HDEL', keys.WATCH_HOLDERS, each.watch)
  elseif not (each.is_barred or args.groups[holder]) then
    free[#free + 1] = each
  elseif not each.is_barred and args.groups[holder] ~= args.groups[args.producer] then
    local missing, covers_holder = compare_with_holder(each)
    -- A producer that would fill all that the holder does, and more, takes the watch from it.
    if #missing > 0 and covers_holder then table.insert(free, 1, each) end
    for _, view in ipairs(covers_holder and {} or missing) do
      table.insert(reply.missing_views, view)
    end
  end
end

for i = 1, math.min(#free, args.share - #reply.held) do
  local watch, token = free[i].watch, args.producer .. '/' .. args.beat
  call('HSET', keys.WATCH_HOLDERS, watch, token)
  hold(watch, token)
  -- The views have a producer from now on, even if their cluster is down. Keys can then be claimed,
  -- and their passes find the views incomplete.
  for _, view in ipairs(free[i].views) do
    call('SADD', keys.VIEWS(watch), view)
    call('SADD', keys.PRODUCED, view)
  end
end

for _, watch in ipairs(args.dropped) do
  if holder_of(watch) == args.producer then call('HDEL', keys.WATCH_HOLDERS, watch) end
end
return messages.Share.new(reply)
