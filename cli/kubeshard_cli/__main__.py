"""The entry point."""

import gc
import os
import sys

# glibc keeps freed memory for each thread, so a process with many keeps growing under churn.
# It reads this variable only when a program starts.
_TUNABLES = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"


def start() -> None:
    if sys.argv[1:2] in (["producer"], ["worker"]):
        if "GLIBC_TUNABLES" not in os.environ:
            os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": _TUNABLES})
        _import_structlog_without_rich()
    from kubeshard_cli.main import main

    main(prog_name="kubeshard")


def _import_structlog_without_rich() -> None:
    """structlog imports rich if it can, for a style of traceback that we do not use.

    That would be a fifth of a process's start. A controller can still import rich afterwards.
    """
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]  # this makes its import fail
    gc.disable()  # nothing that an import makes is garbage
    try:
        import structlog  # noqa: F401
    finally:
        gc.enable()
        del sys.modules["rich"]


if __name__ == "__main__":
    start()
