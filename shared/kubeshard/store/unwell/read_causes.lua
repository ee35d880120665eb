-- Returns a CausesPage: some of the partition's causes, from `cursor` on.
local keys = require('keys')
local messages = require('unwell.messages')
local names = require('names')
local runtime = require('runtime')

local call = redis.call

local cursor, found =
  unpack(call('HSCAN', keys.CAUSES, runtime.args.cursor, 'COUNT', runtime.STEP / 2))
local causes = {}
for i = 1, #found, 2 do
  local subqueue, cause = names.split_key(found[i])
  local state, text = string.match(found[i + 1], '^([^\t]*)\t(.*)')
  local its_keys = keys.KEYS_OF_CAUSE(subqueue, cause)
  local since = call('ZRANGE', its_keys, 0, 0, 'WITHSCORES')[2]
  if since then -- a purge may have removed them
    causes[#causes + 1] = messages.CauseInSubqueue.new({
      subqueue = subqueue,
      cause = cause,
      state = state,
      text = text,
      keys = call('ZCARD', its_keys),
      since = since,
    })
  end
end
return messages.CausesPage.new({ cursor = cursor, causes = causes })
