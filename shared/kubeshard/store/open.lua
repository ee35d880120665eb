-- A process's first call. It checks the shard count, and starts the first epoch in an empty Redis.
local epoch = require('epoch')

return epoch.claims_from
