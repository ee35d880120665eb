-- What every script starts with: its arguments, the time, and the ways in which it can end.
local runtime = {
  args = cmsgpack.unpack(ARGV[1]),
  shard_count = tonumber(ARGV[2]),
  -- Only a script that is declared with `runs_when_full` can find this true.
  redis_is_full = ARGV[3] == 'full',
  -- It is new at each start of a server. The caller has read it when it connected.
  run_id = ARGV[4],
  -- Redis serves nobody else during a script, so no loop takes on many more items than this.
  STEP = 500,
}

local clock = redis.call('TIME')
runtime.microseconds = clock[1] * 1000000 + clock[2]
runtime.now = math.floor(runtime.microseconds / 1000)

local notices, final_steps = {}, {}

-- Adds a Notice (see messages.py) to the reply.
function runtime.notify(notice) notices[#notices + 1] = notice end

-- Lets a module gather changes while the script runs, and write them once at its end.
function runtime.at_end(step) final_steps[#final_steps + 1] = step end

-- Ends the script with an error that connection.py recognises by its first word.
function runtime.refuse(message) error(redis.error_reply(message)) end

function runtime.finish(result)
  for _, step in ipairs(final_steps) do
    step()
  end
  return { result or false, notices }
end

return runtime
