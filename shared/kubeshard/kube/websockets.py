"""A WebSocket to an API server, for exec, attach and port forwarding.

The handshake is an ordinary request of `Cluster`, so it has the same credentials and takes the same
route. `websocket-client` then speaks the frames. It needs a plain socket, which a connection
through an https proxy is not. So it gets one end of a socket pair, and a thread carries the bytes.
"""

import select
import socket
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from secrets import token_bytes

from websocket import WebSocket
from websocket._handshake import handshake_response

from kubeshard.kube.cluster import Cluster
from kubeshard.kube.transport import Connection

_PIECE = 1 << 16
_LONGEST_WAIT = 60


def open_websocket(
    cluster: Cluster, path: str, protocols: str, deadline: Callable[[], float]
) -> WebSocket:
    """The connection is cut at the monotonic time that `deadline` returns."""
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": b64encode(token_bytes(16)).decode(),
        "Sec-WebSocket-Protocol": protocols,
    }
    answer = cluster.exchange("GET", path, headers, b"", None, stream=True)
    if answer.status != 101:
        answer.connection.close()
        raise cluster.unavailable(ConnectionError("something on the way refuses WebSockets"))
    websocket = WebSocket()
    websocket.sock, near = socket.socketpair()
    websocket.connected = True
    protocol = answer.headers.get(b"sec-websocket-protocol", b"").decode()
    websocket.handshake_response = handshake_response(answer.status, {}, protocol)
    carry = (answer.connection, near, deadline)
    threading.Thread(
        target=_carry, args=carry, name=f"stream of {cluster.name}", daemon=True
    ).start()
    return websocket


def _carry(server: Connection, near: socket.socket, deadline: Callable[[], float]) -> None:
    readable, has_ended = select.poll(), False
    readable.register(near, select.POLLIN)
    readable.register(server, select.POLLIN)
    with closing(server), near, suppress(OSError):
        while (left := deadline() - time.monotonic()) > 0:
            near.settimeout(wait := min(left, _LONGEST_WAIT))
            data = None if has_ended else server.read_some(0)
            if data:
                near.sendall(data)
            elif data is not None:
                # The client has yet to read the last frames, and fails if it cannot answer them.
                has_ended = True
                readable.unregister(server)
                near.shutdown(socket.SHUT_WR)
            if near.fileno() in dict(readable.poll(0 if data else 1000 * wait)):
                if not (data := near.recv(_PIECE)):
                    return
                with suppress(OSError):  # if the server has closed, its last output still counts
                    server.send(data, time.monotonic() + wait)
