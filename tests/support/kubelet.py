"""A stand-in kubelet on loopback, which the real API server asks for logs and exec.

It speaks version 4 of the exec protocol. The API server passes that through as a WebSocket, while
it would translate version 5 into SPDY.
"""

import json
import re
import ssl
import threading
from base64 import b64encode
from hashlib import sha1
from socketserver import BaseRequestHandler
from urllib.parse import parse_qs, urlsplit

from websocket import WebSocket

from tests.support.tunnel import LoopbackServer

PROTOCOL = "v4.channel.k8s.io"
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
_STDOUT, _RESULT = b"\1", b"\3"


def serving_tls(server):
    """Shows the API server's own certificate, which its clients trust."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server.folder / "apiserver.crt", server.folder / "apiserver.key")
    return tls


class _Handler(BaseRequestHandler):
    def handle(self):
        head = self.request.recv(65536)
        url = urlsplit(head.split()[1].decode())
        self.server.seen.append(url.path.split("/")[1])
        if url.path.startswith("/containerLogs/"):
            self._log(follow="follow" in parse_qs(url.query))
        else:
            self._exec(head, parse_qs(url.query))

    def _log(self, follow):
        self.request.sendall(b'HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{"line": 1}\n')
        if follow:
            self.server.may_go_on.wait(60)
            self.request.sendall(b"the end")

    def _exec(self, head, query):
        """Prints the command, or with stdin answers each input until it gets `exit`."""
        key = re.search(rb"(?i)Sec-WebSocket-Key: (\S+)", head)[1]
        self.request.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\nSec-WebSocket-Protocol: %s\r\n\r\n"
            % (b64encode(sha1(key + _WEBSOCKET_GUID).digest()), PROTOCOL.encode())
        )
        client = WebSocket()
        client.sock, client.connected = self.request, True
        if "input" in query:
            while (given := client.recv_data()[1][1:]) != b"exit":
                client.send_binary(_STDOUT + given.upper())
        else:
            client.send_binary(_STDOUT + " ".join(query["command"]).encode())
        client.send_binary(_RESULT + json.dumps({"status": "Success"}).encode())
        client.send_close()


class Kubelet(LoopbackServer):
    """It registers the node `name`, and removes it again."""

    def __init__(self, server, name):
        super().__init__(_Handler, serving_tls(server))
        self.may_go_on = threading.Event()
        """A log that is followed waits for this after its first line."""
        self._server, self.name = server, name
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        }
        server.call("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    def __exit__(self, *error):
        self.may_go_on.set()
        self._server.call("DELETE", f"/api/v1/nodes/{self.name}")
        super().__exit__(*error)
