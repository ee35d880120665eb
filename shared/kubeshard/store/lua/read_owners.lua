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
  local decoded = body and cmsgpack.unpack(body)
  -- An object that does not fit the view is cached as a text, and has to be read live.
  if type(decoded) ~= 'table' then body = false end
  chain[#chain + 1] = { kind, object, body or '' }
  kind = nil
  for _, owner in ipairs(body and decoded.metadata.ownerReferences or {}) do
    if owner.controller then kind, name = owner.kind, owner.name end
  end
end
return chain
