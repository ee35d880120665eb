-- uses: epoch current
return { call('SISMEMBER', FED, args.view), is_current(args.view, args.watch) and 1 or 0 }
