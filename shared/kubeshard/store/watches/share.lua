-- Gives a producer its share of the watches. `groups` has the live producers, each with a digest of
-- the views that it wants. A watch whose holder is not among them is free.
local bulk = require('bulk')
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
  held = false,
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

local tokens = bulk.hgetall(keys.WATCH_HOLDERS)

-- Returns the watch's holder and its token, which is the holder's name, a slash and a number.
local function holder_of(watch)
  local token = tokens[watch] or false
  return token and string.match(token, '^[^/]*'), token
end

local held, held_count = {}, 0

local function hold(watch, token)
  held[watch], held_count = token, held_count + 1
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

local ASKED_VIEW = '\t' .. messages.ASKED_CONTROLLER .. '/'

-- Only the views of `ctx.watch` have scopes, so the others need no call.
local function has_unfilled_scopes(view)
  return string.find(view, ASKED_VIEW, 1, true) and call('EXISTS', keys.UNFILLED(view)) == 1
end

local free = {}
for _, each in ipairs(wanted) do
  local holder, token = holder_of(each.watch)
  if holder == args.producer and held_count < args.share and not each.is_barred then
    hold(each.watch, token)
    if has_unfilled_scopes(each.views[1]) then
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

for i = 1, math.min(#free, args.share - held_count) do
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
reply.held = cmsgpack.pack(held)
return messages.Share.new(reply)
