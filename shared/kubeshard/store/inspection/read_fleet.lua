-- Returns a FleetOverview: the live producers and workers, and what they report.
local keys = require('keys')
local messages = require('fleet.messages')
local runtime = require('runtime')

local call, now = redis.call, runtime.now

local overview = { now = now, reports = {}, workers = {}, problems = {} }

local producers = call('ZRANGE', keys.PRODUCERS, now, '+inf', 'BYSCORE')
overview.producers = #producers
for _, producer in ipairs(producers) do
  local report = call('HGET', keys.PRODUCER_REPORTS, producer)
  if report then table.insert(overview.reports, (cmsgpack.unpack(report))) end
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
