-- uses: epoch marks expectations cache echoes followers kept finish
-- The state of the installation. Its cost follows the watches and workers, not the keys.
local watches, pending = {}, 0
for _, watch in ipairs(call('ZRANGE', WANTED, now - 12 * LEASE, '+inf', 'BYSCORE')) do
  watches[#watches + 1], pending = watch, pending + call('ZCARD', awaited_set(watch))
end

local reports = {}
for _, producer in ipairs(call('ZRANGE', PRODUCERS, now, '+inf', 'BYSCORE')) do
  reports[#reports + 1] = call('HGET', REPORTS, producer) or ''
end

local workers = {}
for _, worker in ipairs(call('SMEMBERS', 'rq:workers')) do
  local queues, serving = unpack(call('HMGET', worker, 'queues', 'serving'))
  if serving then workers[#workers + 1] = { string.sub(worker, #'rq:worker:' + 1), queues, serving } end
end

local failing, sample = {}, call('HRANDFIELD', FAILURES, STEP, 'WITHVALUES')
for i = 1, #sample, 2 do
  local lane, name = string.match(sample[i], '^([^\t]*\t[^\t]*)\t(.*)')
  failing[#failing + 1] = { sample[i], tonumber(sample[i + 1]), call('HGET', last_hash(lane), name) or '' }
end

local problems, reported = {}, call('HGETALL', PROBLEMS)
for i = 1, #reported, 2 do
  local holds_until, texts = unpack(cmsgpack.unpack(reported[i + 1]))
  if holds_until < now then call('HDEL', PROBLEMS, reported[i]) texts = {} end
  for _, text in ipairs(texts) do problems[#problems + 1] = text end
end

return { now, problems, watches, reports, workers, call('ZCARD', LEASES), pending, call('HLEN', FAILURES), failing }
