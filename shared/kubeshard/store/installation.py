"""What Redis knows of the installation itself: its id, and where it is the first to serve."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence

from kubeshard.fingerprint import fingerprint
from kubeshard.key import scoped
from kubeshard.store.scripts import PREFIX, Store


class Membership:
    """One worker's part in the roll call."""

    def __init__(self, store: Store, controllers: Sequence[str]) -> None:
        self._store = store
        self._controllers = fingerprint(repr(sorted(controllers)))
        self._salt = secrets.token_hex(6)
        self.installation = ""
        """The id. Redis and the workers each restore it to the other."""

    def renew(self, clusters: Iterable[str], first_until: Mapping[str, float]) -> list[str]:
        """Returns the clusters in which this worker is to answer.

        `first_until` has, by lane, the monotonic time until which the installation is the first.
        """
        now = time.monotonic()
        installation, duties = self._store.run(
            "roll_call",
            id=self.installation,
            salt=self._salt,
            controllers=self._controllers,
            clusters=list(clusters),
            first={lane: int(1000 * (until - now)) for lane, until in first_until.items()},
        )
        self.installation = installation.decode()
        return [cluster.decode() for cluster in duties]


def is_first(store: Store, cluster: str, controller: str) -> bool:
    return bool(store.command("EXISTS", f"{PREFIX}first:{scoped(cluster, controller)}"))
