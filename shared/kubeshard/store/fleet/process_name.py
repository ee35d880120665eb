"""Names a producer or a worker, so that a reader of `status` can find its pod."""

import os
import secrets
import socket


def new_process_name() -> str:
    """The random part tells apart the runs of a restarted container, which share the rest."""
    return f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
