"""What can go wrong. Each message says what failed, where, and what to do about it."""

from kubeshard.shortening import shorten

_LONGEST_API_MESSAGE = 900  # it fits into an Event, or into a condition's message


class KubeshardError(Exception):
    """A failure whose message is enough: it is shown without a traceback."""


class SetupError(KubeshardError):
    """A setting or declaration is wrong. Retrying cannot help, so the process stops."""


class RedisUnavailable(KubeshardError):
    """Redis did not answer or refused the call, which may or may not have run."""


class RedisFull(RedisUnavailable):
    """Redis has reached its `maxmemory`, and has refused the call before it changed anything."""


class ScriptError(RedisUnavailable):
    """One of our Lua scripts has failed. That is a bug in kubeshard, and no fault of Redis."""


class ClusterUnavailable(KubeshardError):
    """No usable answer came from a cluster. A write may or may not have happened."""

    def __init__(self, message: str, cluster: str) -> None:
        super().__init__(message)
        self.cluster = cluster


class WrongCluster(ClusterUnavailable):
    """Nothing was sent, as the cluster is not known to be the one that the producers read."""


class ApiError(KubeshardError):
    """The API server refused a request."""

    body = b""
    """The answer, which is usually a Status object. For a Secret it quotes no value."""

    def __init__(
        self, message: str, code: int, reason: str, retry_after: float = 0, cluster: str = ""
    ) -> None:
        super().__init__(shorten(message, _LONGEST_API_MESSAGE))
        self.code = code
        self.reason = reason
        self.retry_after = retry_after
        self.cluster = cluster

    def without_detail(self) -> "ApiError":
        """A copy without the server's message, which may quote secret values from the request."""
        message = f"cluster {self.cluster} answered {self.code} {self.reason}."
        return ApiError(message, self.code, self.reason, self.retry_after, self.cluster)


class TerminalError(KubeshardError):
    """Retrying cannot help. The key waits for its next change, and its object gets a Warning."""

    def __init__(self, message: str, reason: str = "ReconcileRefused") -> None:
        super().__init__(message)
        self.reason = reason


class Incomplete(KubeshardError):
    """A view is not fully listed, so what it holds is unknown. The key runs again once it is."""


class DecodeError(KubeshardError):
    """An object does not match the types that its view declares, or is too large to cache."""


class Fenced(KubeshardError):
    """The lease on this key or watch is gone, and another process may be doing its work."""
