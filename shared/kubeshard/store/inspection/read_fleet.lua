-- Returns a FleetOverview: the live producers and workers, and what they report.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')

local call, now = redis.call, runtime.now

local overview = { now = now, producers = {}, workers = {}, problems = {} }

for i, producer in ipairs(call('ZRANGE', keys.PRODUCERS, now, '+inf', 'BYSCORE')) do
  local report = call('HGET', keys.PRODUCER_REPORTS, producer)
  overview.producers[i] =
    messages.ProducerReport.new({ name = producer, report = report and cmsgpack.unpack(report) })
end

for i, worker in ipairs(call('ZRANGE', keys.WORKERS, now, '+inf', 'BYSCORE')) do
  overview.workers[i] = cmsgpack.unpack(call('HGET', keys.MEMBERS, worker))
end

local reported = call('HGETALL', keys.PROBLEMS)
for i = 1, #reported, 2 do
  local process, problems = reported[i], messages.Problems.read(cmsgpack.unpack(reported[i + 1]))
  if problems.expires_at < now then
    call('HDEL', keys.PROBLEMS, process)
  else
    for _, text in ipairs(problems.texts) do
      table.insert(overview.problems, text)
    end
  end
end
return messages.FleetOverview.new(overview)
