-- uses: epoch
return call('SISMEMBER', COMPLETE, args.view)
