"""The body of the daemons that both contenders run, and the reading of what it has written."""

import asyncio
import os
import time
from typing import NamedTuple

JOURNAL_VARIABLE = "BENCH_JOURNAL"


class Entry(NamedTuple):
    at: float
    pid: int
    name: str
    is_start: bool


async def stay_idle(name):
    _note(name, "start")
    try:
        await asyncio.Event().wait()
    finally:
        _note(name, "end")


def _note(name, what):
    journal = os.open(os.environ[JOURNAL_VARIABLE], os.O_WRONLY | os.O_APPEND)
    os.write(journal, f"{time.time()} {os.getpid()} {name} {what}\n".encode())
    os.close(journal)


def read_journal(path):
    rows = map(str.split, path.read_text().rpartition("\n")[0].splitlines())
    return [Entry(float(at), int(pid), name, what == "start") for at, pid, name, what in rows]
