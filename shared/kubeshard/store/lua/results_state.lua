-- uses: epoch
-- Whether a view is fed, and whether it is also complete with a producer still watching.
local watched = (tonumber(call('ZSCORE', P .. 'wanted', args.watch)) or 0) > now - LEASE
return { call('SISMEMBER', FED, args.view), watched and call('SISMEMBER', COMPLETE, args.view) or 0 }
