"""Finds out whether a purchase that got no answer bought an address, and which one.

It looks at the addresses that have appeared in the region since the purchase began. The provider
does not say who bought an address or when. So a pool adopts a new address only if there are no more
new addresses than kubeshard has purchases open.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from kubeshard_workers.controllers.flipop.census import Census
from kubeshard_workers.controllers.flipop.notes import Purchase

APPEARS_WITHIN = 120
"""Seconds after which a purchase that has produced no address is taken to have failed."""

_RECOGNISED_WITHIN = 600  # seconds; after that, a person may have bought the new address


class Finding(NamedTuple):
    """The result of the search. If no field is set, it is too early to tell."""

    ip: str = ""
    bought_nothing: bool = False
    doubt: str = ""


def digests(ips: Iterable[str]) -> str:
    return " ".join(sorted(sha256(ip.encode()).hexdigest()[:8] for ip in ips))


def find(
    purchase: Purchase,
    holders: Mapping[str, str],
    listed: Iterable[str],
    census: Census,
    now: float,
) -> Finding:
    """Looks for the address that `purchase` bought.

    `holders` maps each address in the region to the machine that has it. `listed` is the pool's own
    `spec.ips`.

    The census must be taken after `holders` was read. Then any address that another pool has bought
    is either in that pool's `spec.ips`, or that pool still has its purchase annotation.
    """
    known = set(listed).union(*(each.listed for each in census.others))
    before = set(purchase.before.split())
    unused = (ip for ip, holder in holders.items() if not holder and ip not in known)
    new, age = sorted(ip for ip in unused if digests([ip]) not in before), now - purchase.at
    if not new:
        return Finding(bought_nothing=age > APPEARS_WITHIN)
    others = [
        other
        for each in census.others
        if (other := each.purchase)
        and (other.provider, other.region.lower()) == (purchase.provider, purchase.region.lower())
        and 0 <= now - other.at <= _RECOGNISED_WITHIN
        and not other.doubt
    ]
    if age > _RECOGNISED_WITHIN or (len(new) > 1 + len(others) and not census.unread):
        return Finding(doubt=f"it may have bought {' or '.join(new[:10])}")
    # Wait while another pool's request is still in flight, since its answer may name one of these
    # addresses. If several purchases got no answer, the latest chooses first: it has the fewest
    # candidates, because the fewest addresses appeared after it began.
    if census.unread or any(not other.unanswered or other.at > purchase.at for other in others):
        return Finding()
    return Finding(ip=new[0])
