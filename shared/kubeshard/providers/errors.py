"""The errors that a provider raises, and how long to wait before a retry."""

_FAST = (1, 1, 5, 5, 10, 10, 10, 60, 60, 60, 60, 60, 300)
_SLOW = (60, 300, 600)
_LONGEST_MESSAGE = 1000
_CUT = " ... "


class ProviderError(Exception):
    """A failed call. The message is shown in a status, so it must contain no credential."""

    def __init__(
        self,
        message: str,
        *,
        passing: bool = False,
        retry_after: float = 0,
        maybe_done: bool | None = None,
    ) -> None:
        """Set `passing` for a temporary failure, such as a timeout, overload or lost connection.

        Such a call is retried sooner. `maybe_done` says that the request may have taken effect
        despite the error. If it was a purchase, the pool then looks for the address before it buys
        again. It defaults to the value of `passing`.
        """
        if len(message) > _LONGEST_MESSAGE:  # the cause is often at the end
            half = (_LONGEST_MESSAGE - len(_CUT)) // 2
            message = message[:half] + _CUT + message[-half:]
        super().__init__(message)
        self.passing = passing
        self.retry_after = retry_after
        self.maybe_done = passing if maybe_done is None else maybe_done

    def wait(self, earlier_attempts: int) -> float:
        schedule = _FAST if self.passing else _SLOW
        return max(self.retry_after, schedule[min(earlier_attempts, len(schedule) - 1)])


class InProgress(ProviderError):
    """The assignment was accepted, and is not finished."""

    def __init__(self) -> None:
        super().__init__("action in progress", passing=True)


class NotFound(ProviderError):
    def __init__(self) -> None:
        super().__init__("not found")


class NodeInUse(ProviderError):
    def __init__(self) -> None:
        super().__init__("node in use")


class AssignmentFailed(ProviderError):
    """An assignment that was earlier reported as `InProgress` has failed."""


class Postponed(ProviderError):
    """The call was not made, because of a rate limit or an unfinished action. It is no failure."""

    def __init__(self, seconds: float) -> None:
        super().__init__("postponed", passing=True, retry_after=seconds, maybe_done=False)
