"""Every Redis key that kubeshard uses, with its type, its contents and its lifetime.

A key's name is the prefix of its `Area`, and then its template. Python gets a name from
`store.key(keys.LEASES)` or `store.key(keys.OBJECTS, view, name)`, and Lua from `keys.LEASES` or
`keys.OBJECTS(view, name)`. RQ's own keys begin with `rq:`, and only `rq_adapter` knows them.

The templates and descriptions use these terms. Their parts are joined by tabs.

- A *subqueue* is a cluster and a controller.
- A *key* is a subqueue and a name. Below, it means this unit of work, and not a Redis key.
- A *view* is a cluster and `controller/kind/fingerprint`.
- A *watch* is a cluster and a description of what is watched, such as `v1/Pod?app=web`.
- An *object* is given by its `namespace/name`.
- A *scope* is a cluster or a subqueue. An *asked scope* is what a call of `ctx.watch` chooses.
- A *topic* is something that a pass has read outside its controller's own views.

Times are Redis's own, in milliseconds since 1970.
"""

import re
from enum import Enum


class Area(Enum):
    """A script may use the keys of only one area, so that each area could be on its own server.

    The number in a prefix is the format. Data in another format is never read as this one. The
    braces are a hash tag, by which Redis Cluster keeps keys together.
    """

    PARTITION = "kubeshard:2:{0}:"
    """Whole clusters: their cache, queue, leases and expectations. This is the prefix of a single
    primary's only partition. Those of a Redis Cluster have other tags; see `partitions.py`."""
    FLEET = "kubeshard:2:{fleet}:"
    """What spans clusters."""
    FORMAT_1 = "kubeshard:1:"
    """What an earlier release has stored. It is only read and changed to take over from that."""


class RedisKey:
    def __init__(self, area: Area, template: str, kind: str, contents: str, lifetime: str) -> None:
        self.area, self.template = area, template
        self.kind, self.contents, self.lifetime = kind, contents, lifetime
        self._positional = re.sub(r"{\w+}", "{}", template)

    def name(self, *parts: object, partition: str = Area.PARTITION.value) -> str:
        """`partition` is the prefix to use if this is a partition's key."""
        prefix = partition if self.area is Area.PARTITION else self.area.value
        return prefix + self._positional.format(*parts)


def _partition(template: str, kind: str, contents: str, lifetime: str) -> RedisKey:
    return RedisKey(Area.PARTITION, template, kind, contents, lifetime)


def _fleet(template: str, kind: str, contents: str, lifetime: str) -> RedisKey:
    return RedisKey(Area.FLEET, template, kind, contents, lifetime)


def _format_1(template: str, kind: str, contents: str) -> RedisKey:
    return RedisKey(Area.FORMAT_1, template, kind, contents, "until its last process has gone")


_WITH_VIEW = "until no producer wants the view"
_WITH_WATCH = "until no producer wants the watch"

META = _partition(
    "meta",
    "hash",
    "the shard count; the server's run_id; claims_from, before which no key is claimed; alive_at, "
    "when a worker last called; the version of REQUESTS; and the sum of HISTORY_COUNTS",
    "for ever",
)

# The work queue

DUE = _partition(
    "due:{subqueue}\t{priority}:{shard}\t{namespace}",
    "sorted set",
    "key -> since when it is due",
    "until the key is claimed",
)
DUE_NAMESPACES = _partition(
    "due_namespaces:{subqueue}\t{priority}:{shard}",
    "sorted set",
    "namespace -> its place in the line for the next turn",
    "while the namespace has due keys",
)
DUE_SUBQUEUES = _partition(
    "due_subqueues:{priority}:{shard}",
    "sorted set",
    "subqueue -> when it last had a turn",
    "while the subqueue has due keys",
)
TRIGGER = _partition("trigger:{key}", "string", "why it was enqueued", "until the key is claimed")
LEASES = _partition("leases", "sorted set", "key -> when its lease ends", "during a pass")
LEASE_HOLDERS = _partition("lease_holders", "hash", "key -> its claim's token", "during a pass")
VOIDED_HOLDERS = _partition(
    "voided_holders",
    "hash",
    "key -> the token of a pass that was running when Redis lost its data",
    "until that pass ends",
)
DIRTY = _partition(
    "dirty", "sorted set", "key that was enqueued during its pass -> priority", "during a pass"
)
TIMERS = _partition(
    "timers", "sorted set", "a kind of timer and a key -> when it fires", "until it fires"
)
WAITING = _partition(
    "waiting:{view}",
    "sorted set",
    "key that is enqueued once the view is complete -> priority",
    "until the view's listing ends",
)
WARM_SHARDS = _partition(
    "warm_shards", "hash", "shard -> until when it needs no RQ job to get a worker", "for ever"
)
WAKE_UP = _partition(
    "wake_up:{shard}:{controller}",
    "list",
    "one item, for which idle workers wait with BLPOP",
    "until a worker takes it",
)
REQUEUES = _partition(
    "requeues", "hash", "subqueue whose keys are all to run -> how far that has got", "until done"
)
SUBSCRIBERS = _partition(
    "subscribers:{topic}",
    "set",
    "the keys that are enqueued when the topic changes",
    "until each key's next pass",
)
SUBSCRIPTIONS = _partition(
    "subscriptions:{key}", "set", "the topics that its last pass read", "until its next pass"
)
FANOUTS = _partition(
    "fanouts",
    "hash",
    "topic with too many subscribers for one script -> how far enqueuing them has got",
    "until done",
)

# What is remembered of each key

LAST_PASSES = _partition(
    "last_passes:{subqueue}", "hash", "key's name -> a LastPass", "until the key's object is gone"
)
HISTORY = _partition(
    "history:{key}",
    "list",
    "a StoredPass for each of its last passes that wrote or failed, newest first",
    "until the key's object is gone, or too many other keys have a history",
)
HISTORY_AGES = _partition(
    "history_ages:{subqueue}", "sorted set", "key's name -> when its HISTORY grew", "like HISTORY"
)
HISTORY_COUNTS = _partition(
    "history_counts", "sorted set", "subqueue -> how many of its keys have one", "like HISTORY"
)
STATE = _partition(
    "state:{subqueue}",
    "hash",
    "key's name -> what `ctx.put` has stored",
    "until a pass drops it, its type changes, or Redis loses data",
)
STATE_SHAPES = _partition(
    "state_shapes", "hash", "subqueue -> a fingerprint of its STATE's type", "like STATE"
)
FAILURES = _partition(
    "failures", "hash", "key -> how many passes in a row have failed", "until one succeeds"
)
STOPPED = _partition(
    "stopped", "hash", "key whose last pass raised TerminalError -> ''", "until its next pass"
)
AFTER_STALE_PASS = _partition(
    "after_stale_pass",
    "hash",
    "key for which `ctx.after_stray` is true -> '', or the token of the claim that was told so",
    "until a pass that was told so succeeds",
)
ECHOES = _partition(
    "echoes:{key}",
    "set",
    "the views and objects that its pass has updated",
    "until the key is claimed",
)
STREAKS = _partition(
    "streaks",
    "hash",
    "key that its own updates keep enqueuing -> a Streak",
    "until a pass updates nothing",
)
SUSPECTS = _partition(
    "suspects",
    "hash",
    "key that has lost a lease -> how often, and the state of its trial",
    "until a trial ends with the lease intact",
)
BLAMED = _partition(
    "blamed", "sorted set", "suspect that kills workers -> when it is tried again", "like SUSPECTS"
)
EVENT_COUNTS = _partition(
    "events:{key}",
    "hash",
    "Kubernetes Event -> its count; and object and reason -> the state of its rate limit",
    "an hour or more after its last Event, or until the key's object is gone",
)

# The index of *unwell* keys: those that are failing, not decodable, stopped by a TerminalError or
# blamed for a crash. A *cause* is the id of an error that several keys may have.

UNWELL = _partition(
    "unwell:{subqueue}", "hash", "key's name -> where it is Filed", "until a pass succeeds"
)
CAUSES = _partition(
    "causes", "hash", "subqueue and cause -> its state and text", "while the cause has keys"
)
KEYS_OF_CAUSE = _partition(
    "keys_of_cause:{subqueue}\t{cause}",
    "sorted set",
    "key's name -> since when it is unwell",
    "like UNWELL",
)
EXAMPLES = _partition("examples:{subqueue}", "hash", "cause -> its latest Example", "like CAUSES")

# Expectations

EXPECTED = _partition(
    "expected:{key}",
    "hash",
    "watch and object -> a StoredExpectation",
    "until the cache shows the write, and five minutes at most",
)
AWAITED = _partition(
    "awaited:{watch}",
    "sorted set",
    "the expectations that wait for a version of this watch, sorted by that version",
    "like EXPECTED",
)

# The cache

ENTRIES = _partition("entries:{view}", "hash", "object -> its cache entry", _WITH_VIEW)
OBJECTS = _partition(
    "objects:{view}\t{name}", "hash", "object of the key with that name -> its body", _WITH_VIEW
)
LARGE_BYTES = _partition(
    "large_bytes:{view}", "hash", "key's name -> the bytes in its large bodies", _WITH_VIEW
)
UNKEYED = _partition(
    "unkeyed:{view}", "hash", "object whose key function failed -> the error", _WITH_VIEW
)
SIZES = _partition(
    "sizes", "sorted set", "view and namespace -> about how many bytes it takes", _WITH_VIEW
)
COMPLETE = _partition(
    "complete",
    "set",
    "the views and asked scopes that may be read, and the PARTS that have been listed",
    "until a view's next listing begins",
)
LISTED = _partition(
    "listed", "set", "the views whose keys have all been enqueued once", "until Redis loses data"
)
PRODUCED = _partition("produced", "set", "the views that have a producer", _WITH_VIEW)
RETIRED = _partition("retired", "set", "the views whose data is being removed", "until done")
READERS = _partition(
    "readers",
    "hash",
    "a read in pieces, or a view that daemons follow -> what it reads, and until when",
    "during that read, or ten seconds after the daemons' last heartbeat",
)
CHANGED_WHILE_READING = _partition(
    "changed_while_reading:{reader}", "set", "the objects that have changed", "like READERS"
)

# Watches

WATCH_HOLDERS = _partition(
    "watch_holders", "hash", "watch -> the token of the producer that holds it", _WITH_WATCH
)
POSITIONS = _partition(
    "positions", "hash", "watch -> its checkpoint, or the name of a listing under way", _WITH_WATCH
)
ORIGINS = _partition(
    "origins", "hash", "watch -> the UID of the cluster that it was read from", _WITH_WATCH
)
VIEWS = _partition("views:{watch}", "set", "the views that it fills", _WITH_WATCH)
PARTS = _partition(
    "parts:{view}", "set", "with `--namespaces`, the watches that each fill a part", _WITH_VIEW
)
WANTED = _partition(
    "wanted", "sorted set", "watch -> when a producer last wanted it", "ten minutes after that"
)
REQUESTS = _partition(
    "requests", "hash", "watch that scopes share -> a Request", "while it has asked scopes"
)
CLUSTERS = _partition(
    "clusters", "hash", "cluster -> the UID of the one whose data is cached", "like SCOPES"
)
SCOPES = _partition(
    "scopes", "sorted set", "scope -> when a producer last wanted it", "ten minutes after that"
)
PURGES = _partition("purges", "hash", "scope that is being removed -> how far", "until done")

# The scopes of `ctx.watch`. Their objects are in ENTRIES and OBJECTS; see scopes/messages.py.

_WITH_ASKED_SCOPE = "until ten seconds after the scope's last subscriber has gone"

ASKED_SCOPES = _partition("asked_scopes", "hash", "name -> a StoredScope", _WITH_ASKED_SCOPE)
SCOPES_OF = _partition("scopes_of:{view}", "hash", "id -> the Scope", _WITH_ASKED_SCOPE)
UNUSED_SCOPES = _partition(
    "unused_scopes", "sorted set", "name -> when its last subscriber went", "until a pass reads it"
)
UNFILLED = _partition(
    "unfilled:{view}",
    "set",
    "the ids of scopes that have begun or ended",
    "until the watch's holder has filled or emptied them",
)
FILLED_AT = _partition(
    "filled_at:{view}",
    "hash",
    "id -> the version of the listing that filled it",
    "until it is emptied, or the whole view is listed",
)
REFUSED = _partition(
    "refused:{view}", "string", "exists if the whole cluster may not be watched", "ten minutes"
)
PER_OBJECT_PREFIXES = _partition(
    "per_object_prefixes:{subqueue}",
    "hash",
    "name of a scope with `wakes` -> how the keys of its objects begin",
    _WITH_ASKED_SCOPE,
)

# Daemons. A *token* is a number that names one worker's lease on its daemons of one subqueue.

_WITH_DAEMONS = "ten minutes after a worker's last heartbeat for the subqueue"

DAEMONS = _partition(
    "daemons:{subqueue}", "sorted set", "object -> the token that holds its daemon", _WITH_DAEMONS
)
FAILING_DAEMONS = _partition(
    "failing_daemons:{subqueue}", "hash", "object -> its daemon's error", _WITH_DAEMONS
)
ENDED_DAEMONS = _partition(
    "ended_daemons:{subqueue}", "set", "the objects whose daemons have returned", _WITH_DAEMONS
)
DAEMON_HOLDERS = _partition(
    "daemon_holders:{subqueue}", "hash", "token -> a Holder", "until its daemons are released"
)
DAEMON_NEWS = _partition(
    "daemon_news:{subqueue}\t{token}",
    "set",
    "the objects whose present state the worker has yet to get",
    "until its next heartbeat",
)
DAEMON_SUBQUEUES = _partition(
    "daemon_subqueues",
    "hash",
    "subqueue with daemons -> when a worker last took one, or found none waiting",
    "like SCOPES",
)

# Owner lookups

REPLY = _partition(
    "reply:{topic}",
    "hash",
    "an API server's reply about an owner",
    "`--owner-lifetime` after its last use, or a minute for a 403 or 404",
)
REPLY_LOCK = _partition(
    "reply_lock:{topic}", "string", "exists while a worker asks for that reply", "11 seconds"
)
REPLIES_DUE = _partition(
    "replies_due:{cluster}\t", "sorted set", "reply -> when it is refreshed", "like REPLY"
)

# The fleet

PRODUCERS = _fleet("producers", "sorted set", "producer -> when it counts as dead", "until then")
PRODUCER_GROUPS = _fleet(
    "producer_groups", "hash", "producer -> a digest of the views that it wants", "like PRODUCERS"
)
PRODUCER_REPORTS = _fleet(
    "producer_reports", "hash", "producer -> a Report on its watches", "like PRODUCERS"
)
WORKERS = _fleet(
    "workers",
    "sorted set",
    "worker -> when it counts as dead",
    "until the requeue that its going calls for has been requested",
)
MEMBERS = _fleet("members", "hash", "worker -> its Registration", "like WORKERS")
WORKERS_HEARD_AT = _fleet("workers_heard_at", "string", "when any worker last called", "for ever")
PROBLEMS = _fleet(
    "problems", "hash", "process -> what it wants `status` to show, and until when", "five seconds"
)
ACTIVITY = _fleet("activity", "hash", "place in a ring -> a Bucket of passes", "for ever")
ACTIVITY_BEGAN = _fleet("activity_began", "string", "the number of the first Bucket", "for ever")
NAMED = _fleet(
    "named", "sorted set", "cluster -> when a producer last had it", "ten minutes after that"
)
TENURES = _fleet(
    "tenures", "hash", "cluster -> which one the producers read under that name", "like NAMED"
)
INSTALLATION = _fleet(
    "installation", "hash", "its id, and the run_id of the server that stored that", "for ever"
)
IS_FIRST = _fleet(
    "first:{subqueue}", "string", "exists if no earlier installation serves it", "12 seconds"
)
ROLL_CALL_DUTY = _fleet(
    "roll_call:{cluster}\t{controllers}",
    "string",
    "the worker that looks there for other installations",
    "three seconds",
)
FLEET_WAKE_UP = _fleet(
    "wake_up:{shard}:{controller}",
    "sorted set",
    "the partitions of a Redis Cluster in which keys have fallen due. It stands in for WAKE_UP.",
    "until an idle worker takes it",
)
BUSY_PARTITIONS = _fleet(
    "busy_partitions",
    "sorted set",
    "partition of a Redis Cluster that needs a worker -> when a producer last saw that",
    "two seconds after that",
)
PAUSES = _fleet(
    "pauses",
    "hash",
    "a cluster and a controller, either of which may be empty -> since when it is paused",
    "until it is resumed",
)
PERMITS = _fleet(
    "permits:{controller}",
    "hash",
    "worker -> its part of `Controller(concurrency=)`, and until when",
    "as long as that worker's leases",
)
LIMIT = _fleet(
    "limit:{name}", "list", "the times of a rate limit's requests", "as long as its longest window"
)
LIMIT_PAUSED = _fleet("limit_paused:{name}", "string", "exists during a pause", "the pause")

# Format 1

OLD_META = _format_1("meta", "hash", "like META")
OLD_LEASES = _format_1("leases", "sorted set", "like LEASES")
OLD_LEASE_HOLDERS = _format_1("holders", "hash", "like LEASE_HOLDERS")
OLD_PRODUCERS = _format_1("producers", "sorted set", "like PRODUCERS")
