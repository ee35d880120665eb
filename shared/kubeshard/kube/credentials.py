"""Turns a kubeconfig's cluster and user into an address with credentials."""

import contextlib
import math
import ssl
import time
from base64 import b64decode, b64encode
from ipaddress import ip_address, ip_network
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import SplitResult, quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from kubeshard.kube.config_file import Server, User
from kubeshard.kube.exec_plugin import run_exec_plugin
from kubeshard.kube.transport import Endpoint

_REREAD_TOKEN_FILE = 60
_RENEW_EARLY = 10


def endpoint(server: Server, user: User, *, run_plugin: bool = True) -> Endpoint:
    """Raises ValueError or OSError, whose message quotes no credential."""
    url = urlsplit(server.server if "://" in server.server else f"https://{server.server}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("its server is not an http or https address")
    certificate = _pem(user.client_certificate_data, user.client_certificate)
    key = _pem(user.client_key_data, user.client_key)
    token, renew_at = user.token, math.inf
    if user.token_file:
        token, renew_at = Path(user.token_file).read_text(), time.time() + _REREAD_TOKEN_FILE
    elif provider := user.auth_provider:
        # kubectl renews an OIDC token in the file, and a 401 makes us read it again.
        if not (token := provider.config.get("id-token", "")):
            raise ValueError(f"auth-provider {provider.name} holds no id-token; use an exec plugin")
    elif user.exec and run_plugin and not token:
        given = run_exec_plugin(user.exec, server)
        token = given.token
        if given.client_certificate_data:
            certificate, key = (
                given.client_certificate_data.encode(),
                given.client_key_data.encode(),
            )
        if given.expiration_timestamp:
            renew_at = given.expiration_timestamp.timestamp() - _RENEW_EARLY
    secure = url.scheme == "https"
    return Endpoint(
        server=url,
        tls=_tls(server, certificate, key) if secure else None,
        tls_name=server.tls_server_name or url.hostname,
        proxy=_proxy(server, url),
        # Like kubectl, send no credential in the clear.
        identity=_identity_headers(user, token.strip()) if secure else "",
        compress=not server.disable_compression,
        renew_at=renew_at,
    )


def _pem(data: str, path: str) -> bytes:
    return b64decode(data) if data else Path(path).read_bytes() if path else b""


def _tls(server: Server, certificate: bytes, key: bytes) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if server.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority := _pem(server.certificate_authority_data, server.certificate_authority):
        tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    else:
        tls.load_default_certs()
    if certificate:
        with NamedTemporaryFile() as chain:  # OpenSSL reads a key only from a file
            chain.write(certificate + b"\n" + key)
            chain.flush()
            tls.load_cert_chain(chain.name, password="")
    return tls


def _identity_headers(user: User, token: str) -> str:
    basic = user.username and b64encode(f"{user.username}:{user.password}".encode()).decode()
    headers = [
        ("Authorization", f"Bearer {token}" if token else basic and f"Basic {basic}"),
        ("Impersonate-User", user.act_as),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(name, safe='')}", value)
            for name, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("its token or user name spans several lines")
    return "".join(f"{name}: {value}\r\n" for name, value in headers if value)


def _proxy(server: Server, url: SplitResult) -> SplitResult | None:
    """`proxy-url`, else HTTPS_PROXY unless NO_PROXY or a loopback address rules it out."""
    address = server.proxy_url or (not _is_direct(url) and getproxies().get(url.scheme))
    if not address:
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    if proxy.scheme not in ("http", "socks5"):
        raise ValueError(f"its proxy speaks {proxy.scheme}, and only http and socks5 are supported")
    return proxy


def _is_direct(url: SplitResult) -> bool:
    for network in ("127.0.0.0/8", "::1", *getproxies().get("no", "").split(",")):
        with contextlib.suppress(ValueError):
            if ip_address(str(url.hostname)) in ip_network(network.strip(), strict=False):
                return True
    return url.hostname == "localhost" or bool(proxy_bypass(url.netloc))
