"""A user's controller that shows what the bundled ones hide, and that can be told to misbehave.

Its passes are long and write without preconditions, so only the lease keeps them apart. It is
`async`, while the bundled controllers are plain. Each of its objects also has a daemon.
"""

import asyncio
import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from chaos.mutants import take_out
from kubeshard import Controller, Fields, KubeshardError, Resource, field

VERSION = int(os.environ["CHAOS_VERSION"])
BUILD = int(os.environ["CHAOS_BUILD"])
"""Only what the reconcile does depends on this, and no view."""
ORDERS = Path(os.environ["CHAOS_ORDERS"])
take_out(os.environ["CHAOS_WITHOUT"])


class Spec(Fields):
    value: int = 0
    padding: str = ""
    upgrades: int = VERSION  # so that each version has another view


class Status(Fields):
    value: int | None = None
    build: int | None = None


class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec
    status: Status = field(default_factory=Status)


class ConfigMap(Resource, api="v1"):
    pass


witness = Controller("witness", Widget)


def _stall_if_told(widget):
    """The file's new name stands until another pass has taken the widget over."""
    (stalled := ORDERS / f"stalled-{widget.metadata.uid}").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        (ORDERS / "stall").rename(stalled)  # which only one pass can do
        os.kill(os.getpid(), signal.SIGSTOP)


async def _hang_if_told(*, is_stubborn):
    """The deadline ends the others. A stubborn one goes on, as a hung thread would."""
    while (ORDERS / "hang").exists():
        with suppress(asyncio.CancelledError if is_stubborn else ()):
            await asyncio.sleep(0.05)


@witness.reconcile
async def sign_the_ledger(widget, ctx):
    if widget.spec.padding:  # it is only there to fill Redis
        return
    if (
        widget.metadata.name == "killer"
        and (ORDERS / f"crash-{widget.metadata.namespace}").exists()
    ):
        os.kill(os.getpid(), signal.SIGKILL)
    await _hang_if_told(is_stubborn=widget.metadata.name == "u")
    if (ORDERS / "raise").exists():
        raise RuntimeError("told to fail")
    ledger, signature = f"{widget.metadata.full_name}-ledger", uuid4().hex
    for line in range(6):
        data = {"pass": signature, "line": str(line)}
        await ctx.client().patch(ConfigMap, ledger, {"data": data})
        if line == 0:
            _stall_if_told(widget)
        await asyncio.sleep(0.25)
    await ctx.patch_status(widget, value=widget.spec.value, build=BUILD)


@witness.daemon
async def stand_guard(widget, ctx):
    """It holds a file lock, so it is the kernel that finds a second daemon of one object."""
    if widget.spec.padding:
        return
    name, signature = widget.metadata.full_name, uuid4().hex
    with (ORDERS / f"daemon-{widget.metadata.uid}").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
        except BlockingIOError:
            first = Path(lock.name).read_text().strip()
            ctx.log.info("second daemon", at=time.time(), beside=first)
        while True:
            # It goes on after a refusal, so that only the check of its lease stops its writes.
            with suppress(KubeshardError):
                data = {"pass": signature, "value": str(ctx.latest(widget).spec.value)}
                data |= {"build": str(BUILD), "at": str(time.time())}
                await ctx.client().patch(ConfigMap, f"{name}-daemon-ledger", {"data": data})
            await asyncio.sleep(1)


def _added_in(version):
    added = Controller(f"added-{version}", Widget, read_only=True)
    added.reconcile(lambda widget, ctx: None)
    return added


globals().update({f"added_{version}": _added_in(version) for version in range(1, VERSION + 1)})
