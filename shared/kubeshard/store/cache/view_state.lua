-- Says whether a view is being kept up to date.
local keys = require('keys')
local messages = require('cache.messages')
local runtime = require('runtime')
local views = require('cache.views')

return messages.ViewState.new({
  has_producer = redis.call('SISMEMBER', keys.PRODUCED, runtime.args.view),
  is_current = views.is_current(runtime.args.view, runtime.args.watch),
})
