"""The entry point."""

import gc
import os
import signal
import sys

# glibc keeps freed memory for each thread, so a process with many keeps growing under churn.
# It reads this variable only when a program starts.
TUNABLES = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"
_UNUSED_EXTRAS = ("rich", "opentelemetry", "cryptography")


def start() -> None:
    if os.getpid() == 1:
        # A container's first process ignores SIGTERM until it has a handler. A pod that is deleted
        # while it starts would go on to work, and be killed when its grace period is over.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    if sys.argv[1:2] in (["producer"], ["worker"]):
        if "GLIBC_TUNABLES" not in os.environ:
            os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": TUNABLES})
        import_libraries_without_extras()
    from kubeshard_cli.main import main

    main(prog_name="kubeshard")


def import_libraries_without_extras() -> None:
    """Imports structlog and redis without the optional packages that each takes if it finds them.

    Those serve features that we do not use, and would be a third of a process's start. A controller
    can still import them afterwards.
    """
    hidden = [name for name in _UNUSED_EXTRAS if name not in sys.modules]
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]  # this makes its import fail
    gc.disable()  # nothing that an import makes is garbage
    try:
        import redis  # noqa: F401
        import structlog  # noqa: F401
    finally:
        gc.enable()
        for name in hidden:
            del sys.modules[name]


if __name__ == "__main__":
    start()
