"""What Redis knows of the installation itself: its id, and where it is the first to serve."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubeshard.api.fingerprint import fingerprint
from kubeshard.key import scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_ROLL_CALL = Script("fleet.roll_call")


class Duties(NamedTuple):
    installation: str
    run_id: str
    clusters: list[str]


class RollCallDuty:
    """One worker's part in the roll call."""

    def __init__(self, store: Store, controllers: Sequence[str]) -> None:
        self._store = store
        self._controllers = fingerprint(repr(sorted(controllers)))
        self._worker = secrets.token_hex(6)
        self.installation = ""
        """The id. A new worker gets it from Redis, and an emptied Redis from a worker."""
        self.database = ""
        """Names this database in this very run of Redis. An address would not, since two
        installations may each have a Redis of the same name."""
        self._recalled = ""

    def recall(self, installation: str) -> None:
        """From any thread: this installation has had that id before, and takes it back."""
        self._recalled = installation

    def renew(self, clusters: Iterable[str], first_until: Mapping[str, float]) -> list[str]:
        """Returns the clusters in which this worker is to answer.

        `first_until` says until which monotonic time the installation is first, by subqueue.
        """
        now = time.monotonic()
        reply = self._store.run(
            _ROLL_CALL,
            id=min(filter(None, (self.installation, self._recalled)), default=""),
            worker=self._worker,
            controllers=self._controllers,
            clusters=list(clusters),
            first_for={
                subqueue: int(1000 * (until - now)) for subqueue, until in first_until.items()
            },
        )
        duties = decode(Duties, reply)
        self.installation = duties.installation
        number = self._store.client.get_connection_kwargs().get("db", 0)
        self.database = fingerprint(f"{duties.run_id}/{number}")
        return duties.clusters


def is_first(store: Store, cluster: str, controller: str) -> bool:
    return bool(store.command("EXISTS", keys.IS_FIRST.name(scoped(cluster, controller))))
