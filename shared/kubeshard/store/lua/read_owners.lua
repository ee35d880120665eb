-- uses: epoch current followers
-- A well-known controller and those above it, as { kind, name, body }. The body is '' if unknown.
local views, chain = cmsgpack.unpack(args.views), {}
local kind, name = args.kind, args.name
while views[kind] and #chain < args.most do
  local view, watch = args.prefix .. views[kind][1], args.prefix .. views[kind][2]
  local object = args.namespace .. '/' .. name
  local subject = view .. '\t' .. object
  follow(args.follower, subject)
  local body = is_current(view, watch) and call('HGET', P .. 'related:' .. subject, object)
  chain[#chain + 1] = { kind, object, body or '' }
  kind = nil
  for _, owner in ipairs(body and cmsgpack.unpack(body).metadata.ownerReferences or {}) do
    if owner.controller then kind, name = owner.kind, owner.name end
  end
end
return chain
