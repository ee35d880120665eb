"""How a provider's call can end, and when it is tried again."""

_FAST = (1, 1, 5, 5, 10, 10, 10, 60, 60, 60, 60, 60, 300)
_SLOW = (60, 300, 600)
_LONGEST_MESSAGE = 1000
_CUT = " ... "


class ProviderError(Exception):
    """Its message goes into a status, so it must hold no credential."""

    def __init__(
        self,
        message: str,
        *,
        passing: bool = False,
        retry_after: float = 0,
        maybe_done: bool | None = None,
    ) -> None:
        """`passing` is for what soon mends itself: timeouts, overload, a lost connection.

        `maybe_done` says that the request may have taken effect all the same, so that a purchase
        is looked for before it is repeated. By default that goes for every passing error.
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
    """An assignment that was reported as `InProgress` has come to nothing."""


class Postponed(ProviderError):
    """Nothing was done, and nothing has failed: a limit or an earlier action is in the way."""

    def __init__(self, seconds: float) -> None:
        super().__init__("postponed", passing=True, retry_after=seconds, maybe_done=False)
