"""The entry point."""

import os
import sys

# glibc keeps freed memory for each thread, so a process with many keeps growing under churn.
# It reads this variable only when a program starts.
_TUNABLES = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"


def start() -> None:
    if sys.argv[1:2] in (["producer"], ["worker"]) and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": _TUNABLES})
    from kubeshard_cli.main import main

    main(prog_name="kubeshard")


if __name__ == "__main__":
    start()
