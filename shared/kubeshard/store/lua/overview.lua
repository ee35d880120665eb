-- uses: epoch marks expectations suspects
-- The state of the installation. Its cost follows the watches and workers, not the keys.
local watches, pending, longest_wait = {}, 0, 0
for _, watch in ipairs(call('ZRANGE', WANTED, now - 12 * LEASE, '+inf', 'BYSCORE')) do
  watches[#watches + 1], pending = watch, pending + call('ZCARD', awaited_set(watch))
  local field, key = string.match(call('ZRANGE', awaited_set(watch), 0, 0)[1] or '', '^[^\n]*\n([^\n]*\n[^\n]*)\n(.*)')
  local expires = key and string.match(call('HGET', expected_hash(key), field) or '', '^%d(%d+)')
  if expires then longest_wait = math.max(longest_wait, now + EXPIRY - expires) end
end

local reports = {}
for _, producer in ipairs(call('ZRANGE', PRODUCERS, now, '+inf', 'BYSCORE')) do
  reports[#reports + 1] = call('HGET', REPORTS, producer) or ''
end

local workers = {}
for _, worker in ipairs(call('ZRANGE', WORKERS, now, '+inf', 'BYSCORE')) do
  local _, _, shards, _, _, report = unpack(cmsgpack.unpack(call('HGET', MEMBERS, worker)))
  if report and report ~= '' then workers[#workers + 1] = { worker, shards, report } end
end

local function with_last_pass(keys)
  local found = {}
  for i, key in ipairs(keys) do
    local lane, name = lane_and_name(key)
    found[i] = { key, tonumber(call('HGET', FAILURES, key)) or 0, call('HGET', last_hash(lane), name) or '' }
  end
  return found
end

local problems, reported = {}, call('HGETALL', PROBLEMS)
for i = 1, #reported, 2 do
  local holds_until, texts = unpack(cmsgpack.unpack(reported[i + 1]))
  if holds_until < now then call('HDEL', PROBLEMS, reported[i]) texts = {} end
  for _, text in ipairs(texts) do problems[#problems + 1] = text end
end

local memory = call('INFO', 'memory')
return {
  'now', now, 'problems', problems, 'watches', watches, 'reports', reports, 'workers', workers,
  'running', call('ZCARD', LEASES), 'pending_writes', pending, 'longest_write_wait', longest_wait,
  'failing', call('HLEN', FAILURES), 'failing_keys', with_last_pass(call('HRANDFIELD', FAILURES, STEP)),
  'stopped', call('HLEN', STOPPED), 'stopped_keys', with_last_pass(call('HRANDFIELD', STOPPED, STEP / 10)),
  'blamed_keys', with_last_pass(call('ZRANGE', BLAMED, 0, STEP / 10 - 1)),
  'is_full', FULL and 1 or 0, 'used', string.match(memory, '\nused_memory:(%d+)'),
  'limit', string.match(memory, '\nmaxmemory:(%d+)'), 'largest', call('ZRANGE', SIZES, 0, 4, 'REV', 'WITHSCORES'),
}
