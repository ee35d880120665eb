-- Files each unwell key under its cause, so that a reader can list the causes without looking at
-- every key.
local keys = require('keys')
local messages = require('unwell.messages')
local names = require('names')
local runtime = require('runtime')

local call = redis.call

local index = {}

local function id_of(state, text) return string.sub(redis.sha1hex(state .. '\t' .. text), 1, 16) end

local function leave_cause(subqueue, cause, name)
  call('ZREM', keys.KEYS_OF_CAUSE(subqueue, cause), name)
  if call('EXISTS', keys.KEYS_OF_CAUSE(subqueue, cause)) == 0 then
    call('HDEL', keys.CAUSES, subqueue .. '\t' .. cause)
    call('HDEL', keys.EXAMPLES(subqueue), cause)
  end
end

-- The key's Filed, or false if it is well.
function index.look_up(subqueue, name)
  local stored = call('HGET', keys.UNWELL(subqueue), name)
  return stored and messages.Filed.read(cmsgpack.unpack(stored))
end

-- The arguments after `key` are those of a Trouble.
function index.file(key, state, text, traceback)
  local subqueue, name = names.split_key(key)
  local cause, before = id_of(state, text), index.look_up(subqueue, name)
  if before and before.cause ~= cause then leave_cause(subqueue, before.cause, name) end
  local examples = keys.EXAMPLES(subqueue)
  if call('HEXISTS', examples, cause) == 0 and call('HLEN', examples) >= messages.MOST_CAUSES then
    cause, text = id_of(state, ''), ''
  end
  local filed = {
    cause = cause,
    since = before and before.since or runtime.now,
    passes = before and before.passes + 1 or 1,
  }
  local example = messages.Example.new({ name = name, traceback = traceback })
  call('HSET', keys.UNWELL(subqueue), name, cmsgpack.pack(messages.Filed.new(filed)))
  call('HSET', keys.CAUSES, subqueue .. '\t' .. cause, state .. '\t' .. text)
  call('HSET', examples, cause, cmsgpack.pack(example))
  call('ZADD', keys.KEYS_OF_CAUSE(subqueue, cause), filed.since, name)
end

-- Files the key under the Trouble of its pass, or removes it if the pass has had none.
function index.note_pass(key, trouble)
  if trouble then
    trouble = messages.Trouble.read(trouble)
    return index.file(key, trouble.state, trouble.text, trouble.traceback)
  end
  local subqueue, name = names.split_key(key)
  local before = index.look_up(subqueue, name)
  if before then
    leave_cause(subqueue, before.cause, name)
    call('HDEL', keys.UNWELL(subqueue), name)
  end
end

return index
