"""The durations on which Python and the scripts have to agree."""

LEASE = 5.0
"""Seconds for which a key or a watch stays with a process that has stopped renewing it."""

EXPIRY = 300
"""Seconds after which a write that the cache never shows stops holding its key."""

LEASE_MS, EXPIRY_MS = round(1000 * LEASE), 1000 * EXPIRY

RECONNECT_MS = 1500
"""How long workers get to renew their leases after Redis has been away."""

ABANDONED_AFTER_MS = 600_000
"""The data of a cluster, controller or watch is kept for this long after its last producer."""

UNWANTED_AFTER_MS = 1500
"""Three heartbeats of a producer. What none has wanted for this long, none wants."""
