"""Decides which pool or record set holds each address and DNS name, across all clusters.

An address or a name is an asset, and only the resource that holds it may change it. A holder keeps
an asset for as long as its spec asks for it. An asset that nobody holds goes to the oldest resource
that asks. Each holder lists its assets in an annotation. Its record in Redis repeats the list, so
that a failover can go ahead without a request to find out who holds what.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import msgspec

from kubeshard import ApiError, Context
from kubeshard.providers import Postponed, ProviderError
from kubeshard_workers.controllers.flipop.census import Census, Claimant, take_census
from kubeshard_workers.controllers.flipop.notes import Holdings, write_notes
from kubeshard_workers.controllers.flipop.views import Asset, OwnResource

_RECHECK = 300
_RETRY = (1, 1, 2, 5, 10, 10, 10, 30, 60)
_STALEST = 30  # seconds; the oldest census that may confirm what a resource already holds
_PROBLEMS_SHOWN = 5


class Refused(Exception):
    """The asset belongs, or may belong, to somebody else. The message is for `status.error`."""


class Claims(msgspec.Struct):
    """What one resource holds, and when to check that again. It is part of the key's record."""

    held: list[Asset] | None = None
    """None in a new record, until a pass fills it in from the resource's annotation."""
    inherited: list[Asset] = []
    """Assets that flipop, or a kubeshard that wrote no annotation, managed for this resource."""
    fqdn: str = ""
    """The DNS name that the resource asks for. It is used as a label of the metrics."""
    basis: str = ""
    """The resource's own inputs to the last decision, kept to notice when they change."""
    due: float = 0
    attempts: int = 0
    error: str = ""
    is_refused: bool = False
    """True if an asset was refused, and False if `error` only reports a check that failed."""

    def holds(self, asset: Asset) -> bool:
        return asset in (self.held or ())


class Rules(ABC):
    """What differs between claiming a name and claiming an address."""

    failing: str
    """The prefix for a provider's error message when it is shown in the status."""

    @abstractmethod
    def spellings(self, asset: Asset, census: Census) -> tuple[str, set[Asset]]:
        """Returns the asset's canonical name, and each spelling of it that any resource uses."""

    @abstractmethod
    def may_take(self, asset: Asset, census: Census, *, is_told_to: bool) -> bool:
        """Whether this resource may take an asset that no other resource holds.

        `is_told_to` is true if the take-over annotation names the asset. Returns False if it is too
        early to take it, and raises `Refused` if it may be somebody else's.
        """


class Claim:
    """Works out, in one pass, which of the assets that a resource asks for it may hold."""

    def __init__(
        self, obj: OwnResource, claims: Claims, ctx: Context, rules: Callable[[Asset], Rules]
    ) -> None:
        self._obj, self._claims, self._ctx, self._rules = obj, claims, ctx, rules
        self._me = Claimant.of(ctx.key.cluster, obj)
        self._problems: list[Exception] = []
        self._postponed = 0.0
        """The longest wait that the provider has asked for."""

    def settle(self, managed: Iterable[Asset], *, has_addresses: bool) -> None:
        """Brings `claims` up to date.

        `managed` lists the assets that, going by its status, the resource was already managing.
        """
        me, claims, metadata = self._me, self._claims, self._obj.metadata
        if claims.held is None:
            claims.held = sorted(me.holds)
            claims.inherited = list(managed) if metadata.annotations.holds is None else []
        held = set(me.wants.intersection(claims.held))
        claims.held = sorted(held)
        claims.inherited = sorted(me.wants.intersection(claims.inherited))
        basis = f"{metadata.generation} {has_addresses} {metadata.annotations.take_over}"
        is_new = basis != claims.basis and (held != me.wants or bool(claims.error))
        is_noted = metadata.annotations.holds == str(Holdings(me.uid, tuple(claims.held)))
        if is_new:
            claims.attempts = 0
        if is_new or claims.due <= self._ctx.now() or not (is_noted or claims.error):
            self._decide(held)
            claims.basis = basis
        self._ctx.again_after(claims.due - self._ctx.now())

    def _decide(self, held: set[Asset]) -> None:
        ctx, me, claims = self._ctx, self._me, self._claims
        # A recent census is enough to confirm what the resource already holds. Taking or giving up
        # an asset needs a fresh one.
        max_age: float = _STALEST
        if held != me.wants:
            max_age = self._wait() / 2 if claims.attempts else 0
        census = take_census(ctx, me.uid, max_age)
        won = self._winnings(held, census)
        if won != held and max_age:
            won = self._winnings(held, census := take_census(ctx, me.uid, after=census))
        claims.held = sorted(won & held)
        try:
            self._note(won)
            if won - held:
                # Two resources may have taken the same asset at the same moment. Each writes its
                # annotation and then takes another census, so at least one of them sees the other's
                # annotation and gives the asset up.
                again = take_census(ctx, me.uid, after=census)
                won -= {each for each in won - held if not self._is_unrivalled(each, again)}
                self._note(won)
        except ApiError as error:
            if error.reason == "Conflict":
                raise
            self._problems.append(ProviderError(f"cannot annotate the resource: {error}"))
            won &= {*held, *claims.inherited}
        self._conclude(won)

    def _winnings(self, held: set[Asset], census: Census) -> set[Asset]:
        self._problems, self._claims.fqdn, won = [], "", set()
        for asset in sorted(self._me.wants):
            try:
                if self._wins(asset, census, is_held=asset in held):
                    won.add(asset)
            except Refused as refusal:
                self._problems.append(refusal)
            except ProviderError as error:
                won |= {asset} & held  # a provider's error does not take a held asset away
                self._failed(asset, error)
        return won

    def _wins(self, asset: Asset, census: Census, *, is_held: bool) -> bool:
        me, rules = self._me, self._rules(asset)
        name, same = rules.spellings(asset, census)
        if asset.zone:
            self._claims.fqdn = name
        holders = [each for each in census.others if same & each.holds]
        if is_held:  # two resources can hold it if one's cluster was unreadable; the older wins
            rivals = [each for each in holders if each < me]
        else:
            # An older resource that wants the asset has priority, unless its status shows an error
            # that will keep it from taking the asset.
            rivals = holders or [
                each
                for each in census.others
                if each < me
                and same & each.wants
                and (not each.error or f"{name} belongs to " in each.error)
            ]
        if rivals:
            raise Refused(f"{name} belongs to {rivals[0]}")
        if is_held or asset in self._claims.inherited:
            return True
        if trouble := census.unread.get(me.cluster):
            raise ProviderError(f"cannot tell who holds {name}: {trouble}")
        named = self._obj.metadata.annotations.take_over.lower().split(",")
        is_told_to = not {name, asset.name}.isdisjoint(each.strip().rstrip(".") for each in named)
        return rules.may_take(asset, census, is_told_to=is_told_to)

    def _is_unrivalled(self, asset: Asset, census: Census) -> bool:
        try:
            name, same = self._rules(asset).spellings(asset, census)
        except ProviderError as error:
            self._failed(asset, error)
            return False
        holders = [each for each in census.others if same & each.holds]
        self._problems += [Refused(f"{name} belongs to {each}") for each in holders[:1]]
        return not holders

    def _failed(self, asset: Asset, error: ProviderError) -> None:
        self._postponed = max(self._postponed, error.retry_after, _RETRY[0])
        if not isinstance(error, Postponed):
            self._problems.append(ProviderError(f"{self._rules(asset).failing}{error}"))

    def _note(self, assets: set[Asset]) -> None:
        write_notes(self._obj, self._ctx, holds=Holdings(self._me.uid, tuple(sorted(assets))))

    def _conclude(self, won: set[Asset]) -> None:
        claims, problems = self._claims, self._problems
        error = "; ".join(map(str, problems[:_PROBLEMS_SHOWN]))
        if len(problems) > _PROBLEMS_SHOWN:
            error += f"; and {len(problems) - _PROBLEMS_SHOWN} more"
        claims.is_refused = any(isinstance(each, Refused) for each in problems)
        if claims.is_refused and error != claims.error:
            self._ctx.log.warning(error)
        claims.held, claims.error = sorted(won), error
        claims.inherited = [each for each in claims.inherited if each not in won]
        wait = max(self._postponed, self._wait() if problems else 0) or _RECHECK
        claims.due = self._ctx.now() + wait
        claims.attempts = claims.attempts + 1 if problems else 0

    def _wait(self) -> float:
        return _RETRY[min(self._claims.attempts, len(_RETRY) - 1)]
