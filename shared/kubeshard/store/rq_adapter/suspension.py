"""The flag that `rq suspend` sets and `rq resume` removes."""

SUSPENDED = "rq:suspended"
"""It is spelled out, because importing RQ is slow. Unlike RQ's other keys it gets no hash tag on a
Redis Cluster, since `rq suspend` would then report success and change nothing."""
