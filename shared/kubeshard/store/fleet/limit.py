"""A request limit that all processes share."""

from collections.abc import Mapping

from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import Window
from kubeshard.store.scripts import Script

_TAKE = Script("fleet.take_from_limit")


class Limit:
    def __init__(self, store: Store, name: str, per: Mapping[float, int]) -> None:
        """`per` gives, for each sliding window in seconds, how many requests it may hold."""
        self._store = store
        self._name = name
        self._per = per

    def take(self, spare: float = 0) -> float:
        """0 if a request may go now; otherwise nothing is taken, and this is the wait in seconds.

        `spare` is the share of each window to leave for more urgent requests.
        """
        windows = [
            Window(round(1000 * seconds), max(1, int(most * (1 - spare))))
            for seconds, most in self._per.items()
        ]
        return float(self._store.run(_TAKE, name=self._name, windows=windows) / 1000)

    def pause(self, seconds: float) -> None:
        """Lets nothing through for that long, as after a 429."""
        self._store.run(_TAKE, name=self._name, pause_ms=max(1, round(1000 * seconds)))
