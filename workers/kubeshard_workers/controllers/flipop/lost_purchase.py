"""Works out what became of a purchase that got no answer, from the addresses that are new since.

The provider does not say who bought an address or when, so one is adopted only while the
purchases that kubeshard knows of account for all that are new.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from kubeshard_workers.controllers.flipop.census import Census
from kubeshard_workers.controllers.flipop.notes import Purchase

APPEARS_WITHIN = 120
"""Seconds after which a purchase that has produced no address is taken to have failed."""

_RECOGNISED_WITHIN = 600  # after that, a new address may as well be one that a person bought


class Finding(NamedTuple):
    """If nothing is set, it is too early to say."""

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
    """`holders` has the region's addresses, and `listed` those of the pool itself.

    The census must be taken after `holders`. Any address that another pool has bought is then in
    that pool's `spec.ips`, or that pool has a purchase open.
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
    # A pass that still waits for its answer may be told one of these addresses. Among unanswered
    # purchases the latest chooses first, since the fewest addresses are new to it.
    if census.unread or any(not other.unanswered or other.at > purchase.at for other in others):
        return Finding()
    return Finding(ip=new[0])
