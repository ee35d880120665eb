import socket

import pytest

from kubeshard.runtime.listening import listening_socket
from kubeshard.settings import Settings


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this kernel has no IPv6")
def test_by_default_a_port_is_open_in_both_families():
    with listening_socket(Settings.http_host, 0) as listening:
        assert listening.getsockname()[0] == "::"
        socket.create_connection(("127.0.0.1", listening.getsockname()[1])).close()


def test_a_kernel_without_ipv6_gets_ipv4(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    with listening_socket(Settings.http_host, 0) as listening:
        assert listening.getsockname()[0] == "0.0.0.0"
