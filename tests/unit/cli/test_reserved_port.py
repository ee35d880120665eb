import errno
import socket

import pytest

from kubeshard_cli.sandbox.waiting import reserved_port


def test_a_reserved_port_stays_taken_before_and_after_its_server_listens():
    address = "127.0.0.1", reserved_port()
    for _ in range(2):
        with socket.socket() as stranger, pytest.raises(OSError, match=str(errno.EADDRINUSE)):
            stranger.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        socket.create_server(address).close()
