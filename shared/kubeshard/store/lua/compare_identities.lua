-- uses: epoch identities
-- For each of a worker's clusters, whether it is the one that the producers read under that name.
local verdicts = {}
for i, each in ipairs(args.proofs) do
  verdicts[i] = compare_identity(unpack(each))
  if verdicts[i] == UNKNOWN and not call('ZSCORE', SEEN, each[1]) then verdicts[i] = 'unwatched' end
end
return verdicts
