-- uses: epoch
-- Whether a lane's records can be read as this shape.
return call('HGET', KEPT, args.lane) == args.shape and 1 or 0
