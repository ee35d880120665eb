-- A worker's heartbeat for its daemons. For each subqueue it renews the worker's lease, takes its
-- reports, frees the daemons of dead workers, and gives it its share of those that wait. The reply
-- has the objects of its new daemons, and those that have changed.
local changes = require('daemons.changes')
local eligibility = require('workqueue.eligibility')
local epoch = require('epoch')
local holders = require('daemons.holders')
local keys = require('keys')
local messages = require('daemons.messages')
local runtime = require('runtime')
local spread = require('daemons.spread')
local timing = require('timing')

local args, call, now = runtime.args, redis.call, runtime.now

-- For all the subqueues together. If either runs out, the worker calls again at once.
local objects_left, bytes_left = 2 * runtime.STEP, 2 ^ 22

local function has_time() return objects_left > 0 and bytes_left > 0 end

-- How many objects one step may take on. It leaves some for the steps that follow it.
local function batch_size() return math.max(0, math.min(objects_left, runtime.STEP / 2)) end

local function held_by(subqueue, token, most)
  local found = call('ZRANGE', keys.DAEMONS(subqueue), token, token, 'BYSCORE', 'LIMIT', 0, most)
  objects_left = objects_left - #found
  return found
end

local function set_state(subqueue, object, state, error)
  call('HDEL', keys.FAILING_DAEMONS(subqueue), object)
  call('SREM', keys.ENDED_DAEMONS(subqueue), object)
  if state == messages.FAILING then
    call('HSET', keys.FAILING_DAEMONS(subqueue), object, error)
  elseif state == messages.ENDED then
    call('SADD', keys.ENDED_DAEMONS(subqueue), object)
  elseif state == messages.RELEASED then
    call('ZADD', keys.DAEMONS(subqueue), messages.NOBODY, object)
  end
end

local function take_reports(beat, view)
  for _, each in ipairs(beat.reports) do
    local report = messages.Report.read(each)
    if holders.token_of(beat.subqueue, report.full_name) == beat.token then
      set_state(beat.subqueue, report.full_name, report.state, report.error)
      -- The object may be gone. If so, it should not count as waiting until a worker has room.
      if view and report.state == messages.RELEASED then changes.add(view, report.full_name) end
    end
  end
end

-- Returns true while a dead worker still holds some.
local function free_from_the_dead(subqueue, found)
  local has_more = false
  for token, holder in pairs(found) do
    if not holder.is_live then
      for _, object in ipairs(held_by(subqueue, token, batch_size())) do
        set_state(subqueue, object, messages.RELEASED)
      end
      if holders.count_held(subqueue, token) == 0 then
        holders.remove(subqueue, token)
      else
        has_more = true
      end
    end
  end
  return has_more
end

-- With daemons, each object's key has the object's own name.
local function exists(view, object) return call('EXISTS', keys.OBJECTS(view, object)) == 1 end

-- Tells each changed object's holder, or has its daemon wait for one. Returns true if more is left.
local function pass_on_changes(subqueue, view)
  local most = batch_size()
  local taken = changes.take(view, most, function(object)
    local token = holders.token_of(subqueue, object) or messages.NOBODY
    if token ~= messages.NOBODY then
      call('SADD', keys.DAEMON_NEWS(subqueue, token), object)
    elseif exists(view, object) then
      call('ZADD', keys.DAEMONS(subqueue), messages.NOBODY, object)
    else
      call('ZREM', keys.DAEMONS(subqueue), object)
    end
  end)
  objects_left = objects_left - taken
  return taken == most
end

-- Returns true if the worker has room for more that are waiting.
local function take_daemons(subqueue, token, view, room)
  local most = math.min(room, batch_size())
  local waiting = held_by(subqueue, messages.NOBODY, most)
  for _, object in ipairs(waiting) do
    if exists(view, object) then
      call('SADD', keys.DAEMON_NEWS(subqueue, token), object)
      call('ZADD', keys.DAEMONS(subqueue), token, object)
    else
      call('ZREM', keys.DAEMONS(subqueue), object)
    end
  end
  if #waiting > 0 then call('HSET', keys.DAEMON_SUBQUEUES, subqueue, now) end
  return #waiting == most and most < room
end

-- Moves objects from the worker's DAEMON_NEWS to the reply. Returns true if more are left.
-- Without a view, each is sent as if it were gone.
local function deliver(subqueue, token, own, view, reply)
  local news, most = keys.DAEMON_NEWS(subqueue, token), batch_size()
  local changed = call('SRANDMEMBER', news, most)
  for _, object in ipairs(changed) do
    if bytes_left <= 0 then break end
    table.insert(own.sent, object)
    if holders.token_of(subqueue, object) == token then
      local body = view and call('HGET', keys.OBJECTS(view, object), object) or ''
      table.insert(reply.news, messages.News.new({ full_name = object, body = body }))
      objects_left, bytes_left = objects_left - 1, bytes_left - #body
    end
  end
  if #own.sent > 0 then
    holders.save(subqueue, token, own)
    call('SREM', news, unpack(own.sent))
  end
  return #changed == most or not has_time()
end

-- Returns the worker's Holder, or nil if it has lost its lease.
local function renew(beat, found, takes_daemons)
  local own = found[beat.token]
  if not own and beat.answered == 0 then
    own = { worker = args.worker, run_id = runtime.run_id, number = 0, sent = {}, is_live = true }
    found[beat.token] = own
  end
  -- A heartbeat that a later one has overtaken changes nothing. Nobody is waiting for its reply.
  if not (own and own.is_live and own.number < beat.number) then return end
  if own.number ~= beat.answered and #own.sent > 0 then
    call('SADD', keys.DAEMON_NEWS(beat.subqueue, beat.token), unpack(own.sent))
  end
  if not own.takes_daemons then own.joined_at = now end
  own.expires_at, own.takes_daemons = now + timing.LEASE_MS, takes_daemons
  own.number, own.sent = beat.number, {}
  holders.save(beat.subqueue, beat.token, own)
  return own
end

-- When the lease of another worker runs out, or daemons may be taken again after a loss of data.
local function next_deadline(found)
  local soonest = epoch.claims_from > now and epoch.claims_from or math.huge
  for _, holder in pairs(found) do
    if holder.is_live then soonest = math.min(soonest, holder.expires_at) end
  end
  return soonest
end

-- Does all that needs the view. While that is being listed, daemons run on and none is moved.
local function serve(beat, found, view, reply)
  local subqueue, token = beat.subqueue, beat.token
  local may_take = now >= epoch.claims_from and not runtime.redis_is_full
  local has_more = changes.follow(subqueue, view, has_time() and not runtime.redis_is_full)
    and not runtime.redis_is_full
  has_more = free_from_the_dead(subqueue, found) or has_more
  has_more = pass_on_changes(subqueue, view) or has_more
  if may_take then
    local share, most = spread(subqueue, found, token, call('ZCARD', keys.DAEMONS(subqueue)))
    local held = holders.count_held(subqueue, token)
    if held < share then
      has_more = take_daemons(subqueue, token, view, share - held) or has_more
    elseif held > most and not has_more then
      reply.keep = share
    end
  end
  has_more = deliver(subqueue, token, found[token], view, reply) or has_more
  if not has_more and holders.count_held(subqueue, messages.NOBODY) == 0 then
    call('HSET', keys.DAEMON_SUBQUEUES, subqueue, now)
  else
    call('HSETNX', keys.DAEMON_SUBQUEUES, subqueue, now)
  end
  reply.wait_ms = has_more and 0 or next_deadline(found) - now
end

local function answer(beat)
  local subqueue = beat.subqueue
  local reply = { is_lost = 0, news = {}, keep = false, wait_ms = false }
  local views = not beat.is_leaving and eligibility.views_of(subqueue)
  local found = holders.all(subqueue)
  if not renew(beat, found, views and true) then
    reply.is_lost = 1
    return reply
  end
  take_reports(beat, views and views[1])
  if not views then
    reply.keep = 0
    -- The worker may hold daemons that it has not heard of yet, and has to release those too.
    reply.wait_ms = deliver(subqueue, beat.token, found[beat.token], nil, reply) and 0
    if beat.is_leaving and holders.count_held(subqueue, beat.token) == 0 then
      holders.remove(subqueue, beat.token)
      reply.is_lost = 1
    end
  elseif views[1] then
    serve(beat, found, views[1], reply)
  end
  -- Nothing else would remove these if a deploy takes the daemon out of its controller.
  for _, key in ipairs({
    keys.DAEMONS(subqueue),
    keys.FAILING_DAEMONS(subqueue),
    keys.ENDED_DAEMONS(subqueue),
  }) do
    call('PEXPIRE', key, timing.ABANDONED_AFTER_MS)
  end
  return reply
end

local replies = {}
for i, each in ipairs(args.beats) do
  replies[i] = messages.BeatReply.new(answer(messages.Beat.read(each)))
end
return replies
