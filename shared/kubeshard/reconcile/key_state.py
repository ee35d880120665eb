"""The state that a key keeps between passes, which the manual calls its record."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from kubeshard.api.controller import Controller
from kubeshard.api.fingerprint import shape_of
from kubeshard.api.text_values import encode_msgpack
from kubeshard.key import scoped
from kubeshard.reconcile.backend import Backend
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.workqueue.key_state import StateValue, decode_states
from kubeshard.store.workqueue.messages import Claim, StoredState

S = TypeVar("S", bound=msgspec.Struct)

_decode_untyped = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw]).decode


class KeyState:
    def __init__(
        self,
        claim: Claim,
        controllers: Mapping[str, Controller[Any]],
        snapshot: Snapshot,
        backend: Backend,
    ) -> None:
        self._claim = claim
        self._controllers = controllers
        self._controller = controllers[claim.key.controller]
        self._snapshot = snapshot
        self._backend = backend
        self._earlier = claim.state
        """What an earlier pass has put."""
        self._has_put = False
        self.unsaved: StoredState | None = None
        """What has been put, and is not in Redis yet."""
        self.precious: StoredState | None = None
        """The last that was put, if the worker is to keep a copy of it."""

    def put(self, value: msgspec.Struct | None, *, precious: bool) -> None:
        controller = self._controller
        given = type(value).__name__
        if controller.record is None:
            raise TypeError(f"give controller {controller.name} `record={given}`")
        if not isinstance(value, controller.record | None):
            wanted = controller.record.__name__
            raise TypeError(
                f"the record of {controller.name} has the type {wanted}, and not {given}"
            )
        packed = b"" if value is None else encode_msgpack(StateValue(self._uid(), value))
        self.unsaved, self._has_put = StoredState(shape_of(controller.record), packed), True
        self.precious = self.unsaved if precious and packed else None

    def mark_saved(self) -> None:
        self.unsaved = None

    def recall(self, shape: type[S], name: str | None) -> S | None:
        key, keeper = self._claim.key, self._keeper_of(shape)
        if name is None and keeper == key.controller:
            stored = self._earlier if self._has_present_shape() else None
        else:
            subqueue, since = scoped(key.cluster, keeper), self._claim.claimed_at
            stored = self._backend.read_state(subqueue, shape, name or key.name, since)
        return decode_states(shape, {"": stored})[""] if stored else None

    def recall_all(self, shape: type[S]) -> dict[str, S]:
        subqueue = scoped(self._claim.key.cluster, self._keeper_of(shape))
        return decode_states(shape, self._backend.read_states(subqueue, shape))

    def drop_if_object_was_replaced(self) -> None:
        """Called before a pass, so that a new object does not recall the state of a deleted one."""
        if self._earlier and self._controller.runs_per_object:
            uid, present = self._earlier_uid(), self._present_uids()
            if not present or (uid and uid not in present):
                self._drop()

    def drop_if_cleaned_up(self) -> None:
        """Called after a key's last pass.

        Under `@reconcile_key`, the pass that finds its object gone still needs the state, to clean
        up. So there the state is dropped only afterwards, unless that pass has put a new one.
        """
        is_gone = self._earlier and self._snapshot.lacks_own_object
        if is_gone and not self._has_put and self._earlier_uid():
            self._drop()

    def _drop(self) -> None:
        assert self._claim.state_shape
        self.unsaved, self._earlier = StoredState(self._claim.state_shape.decode(), b""), None

    def _has_present_shape(self) -> bool:
        shape = self._controller.record
        return shape is not None and self._claim.state_shape == shape_of(shape).encode()

    def _earlier_uid(self) -> str:
        return (
            _decode_untyped(self._earlier)[0] if self._earlier and self._has_present_shape() else ""
        )

    def _present_uids(self) -> set[str]:
        return {each.metadata.uid for each in self._snapshot.objects(self._controller.own_view)}

    def _uid(self) -> str:
        """A state goes with an object only if that is the one object of its key."""
        if not (self._controller.runs_per_object or self._controller.has_key_per_object):
            return ""
        if len(present := self._present_uids()) == 1:
            return present.pop()
        return "" if present else self._earlier_uid()

    def _keeper_of(self, shape: type) -> str:
        for controller in (self._controller, *self._controllers.values()):
            if controller.record is shape:
                return controller.name
        raise TypeError(f"no loaded controller has `record={shape.__name__}`")
