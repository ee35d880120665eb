"""Opens the port of a server: the health checks', the dashboard's or the webhook's."""

import socket

EVERY_ADDRESS = "*"


def listening_socket(host: str, port: int) -> socket.socket:
    """`*` stands for every IPv4 address, and every IPv6 address if the kernel has IPv6."""
    if host == EVERY_ADDRESS:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both)
    if ":" in host:
        return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server((host, port))
