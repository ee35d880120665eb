"""Says what an error from Redis means, and what to do about it."""

import re

import redis
from redis.exceptions import (
    AskError,
    AuthenticationError,
    MovedError,
    NoPermissionError,
    OutOfMemoryError,
    RedisError,
    SlotNotCoveredError,
    TryAgainError,
)

from kubeshard.errors import Fenced, RedisFull, RedisUnavailable, ScriptError, SetupError
from kubeshard.store.scripts import Bundle

ANY_ERROR = (RedisError, SlotNotCoveredError)


class Silence(RedisUnavailable):
    """The server has not answered in time."""


def translate(error: Exception, address: str, shard_count: int, lua: Bundle | None) -> Exception:
    code, _, detail = str(error).partition(" ")
    if code == "FENCED":
        return Fenced("the lease has run out, or Redis has lost it")
    if code == "SHARDS":
        return SetupError(
            f"Redis at {address} holds {detail.split()[0]} shards, not "
            f"{shard_count}: set KUBESHARD_SHARD_COUNT to match, or stop every "
            "producer and worker, run FLUSHDB and start them with the new count"
        )
    if isinstance(error, OutOfMemoryError):
        return full(address)
    if isinstance(error, AskError | TryAgainError) and not isinstance(error, MovedError):
        return RedisUnavailable(f"Redis at {address} is moving a slot, whose clusters wait for it.")
    # Redis says where a script has failed. A refusal by its ACLs is the operator's to mend.
    line = re.search(r"user_script:(\d+)", str(error))
    if lua and line and not re.search("ACL|NOPERM|permission", str(error)):
        cause = str(error).partition(" script: ")[0]
        return ScriptError(
            f"a Redis script has failed at {lua.place_of(int(line[1]))} ({cause}). "
            "This is a bug in kubeshard: "
            "please report it. FLUSHDB is safe, and helps if stored data is the cause."
        )
    kind = Silence if isinstance(error, redis.TimeoutError) else RedisUnavailable
    return kind(
        f"Redis at {address} is unavailable ({str(error).rstrip('.')}). "
        "Check that it is up, writable and has memory to spare."
    )


def refusal_at_start(error: Exception, address: str) -> SetupError | None:
    """For the errors that waiting will not mend."""
    if isinstance(error, AuthenticationError | NoPermissionError):
        return SetupError(
            f"Redis at {address} refuses the login ({error}): put a user and password "
            "that may run INFO and scripts into KUBESHARD_REDIS_URL"
        )
    if "DB index" in str(error) or "cluster mode" in str(error):
        return SetupError(f"Redis at {address} has no such database ({error}): use database 0")
    return None


def full(address: str) -> RedisFull:
    return RedisFull(
        f"Redis at {address} is out of memory. Raise its maxmemory, or delete what "
        "`kubeshard status` shows to take the space."
    )
