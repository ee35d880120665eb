"""The record that a key keeps in Redis, and how it ends with the object that it is about."""

import math
from typing import Any, TypeVar

import msgspec

from kubeshard.attempt import Attempt
from kubeshard.fingerprint import shape_of
from kubeshard.key import scoped
from kubeshard.store.records import StoredRecord, read_records, stored_form

S = TypeVar("S", bound=msgspec.Struct)

_decode_uid = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw]).decode


def put(attempt: Attempt, record: msgspec.Struct | None, *, precious: bool = False) -> None:
    controller = attempt.controller
    if controller.record is None or not isinstance(record, controller.record | None):
        raise TypeError(f"give controller {controller.name} `record={type(record).__name__}`")
    stored = b"" if record is None else msgspec.msgpack.encode(StoredRecord(_uid(attempt), record))
    attempt.record, attempt.has_put = (shape_of(controller.record), stored), True
    attempt.precious = attempt.record if precious and stored else ()


def recall(attempt: Attempt, shape: type[S], name: str | None) -> S | None:
    claim, keeper, wanted = attempt.claim, _keeper_of(attempt, shape), shape_of(shape)
    if name is None and keeper == claim.key.controller:
        stored = claim.record[1] if claim.record[:1] == [wanted.encode()] else None
    else:
        lane, name = scoped(claim.key.cluster, keeper), name or claim.key.name
        stored = attempt.queue.read_record(lane, wanted, name, claim.claimed_at)
    found: Any = stored and msgspec.msgpack.decode(stored, type=stored_form(shape))
    return found.value if found else None


def recall_all(attempt: Attempt, shape: type[S]) -> dict[str, S]:
    cluster = attempt.claim.key.cluster
    return read_records(attempt.queue.store, cluster, _keeper_of(attempt, shape), shape)


def drop_before_pass(attempt: Attempt) -> None:
    """Under `@reconcile`, a new object must not recall the record of an earlier namesake."""
    if attempt.claim.record and attempt.controller.runs_per_object:
        uid, present = _uid_in_claim(attempt), _present_uids(attempt)
        if not present or (uid and uid not in present):
            _drop(attempt)


def drop_after_pass(attempt: Attempt) -> None:
    """Under `@reconcile_key`, the pass that finds the object gone needs the record to clean up."""
    is_finished = not attempt.has_put and attempt.delay == math.inf
    is_gone = attempt.claim.objects[0] == []
    if attempt.claim.record and is_gone and is_finished and _uid_in_claim(attempt):
        _drop(attempt)


def _drop(attempt: Attempt) -> None:
    attempt.record, attempt.claim.record = (attempt.claim.record[0].decode(), b""), []


def _uid_in_claim(attempt: Attempt) -> str:
    shape, (stored_shape, stored) = attempt.controller.record, attempt.claim.record
    return _decode_uid(stored)[0] if shape and stored_shape.decode() == shape_of(shape) else ""


def _present_uids(attempt: Attempt) -> set[str]:
    return {each.metadata.uid for each in attempt.objects(attempt.controller.own_view)}


def _uid(attempt: Attempt) -> str:
    """A record is about an object only if that is the one object of its key."""
    controller = attempt.controller
    if not (controller.runs_per_object or controller.has_key_per_object):
        return ""
    if len(present := _present_uids(attempt)) == 1:
        return present.pop()
    return _uid_in_claim(attempt) if attempt.claim.record and not present else ""


def _keeper_of(attempt: Attempt, shape: type) -> str:
    for controller in (attempt.controller, *attempt.controllers.values()):
        if controller.record is shape:
            return controller.name
    raise TypeError(f"no loaded controller has `record={shape.__name__}`")
