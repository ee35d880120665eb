"""Turns a kubeconfig's cluster and user into an address with credentials."""

import math
import ssl
import time
from base64 import b64decode
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import SplitResult, quote, urlsplit

from kubeshard.kube.config_file import Server, User
from kubeshard.kube.dialing import basic_login, login_of
from kubeshard.kube.endpoint import Endpoint
from kubeshard.kube.exec_plugin import run_exec_plugin

_REREAD_TOKEN_FILE = 60
_RENEW_EARLY = 10


def endpoint(server: Server, user: User, *, run_plugin: bool = True) -> Endpoint:
    """Raises ValueError or OSError, whose message quotes no credential."""
    url = _url(server, user)
    if url.scheme == "http":  # like kubectl, send no credential in the clear
        user = User()
    certificate = _pem(user.client_certificate_data, user.client_certificate)
    key = _pem(user.client_key_data, user.client_key)
    token, renew_at = _token(user)
    # As in kubectl, the plugin runs only for a user who has no other credential.
    if user.exec and run_plugin and not (token or user.token_file or user.username or certificate):
        given = run_exec_plugin(user.exec, server)
        token = given.token
        certificate, key = given.client_certificate_data.encode(), given.client_key_data.encode()
        if given.expiration_timestamp:
            renew_at = given.expiration_timestamp.timestamp() - _RENEW_EARLY
    return Endpoint(
        server=url,
        tls=_tls(server, certificate, key),
        anonymous_tls=partial(_tls, server, b"", b""),
        tls_name=server.tls_server_name,
        proxy_url=server.proxy_url,
        identity=_identity_headers(user, token.strip(), url) if url.scheme == "https" else "",
        compress=not server.disable_compression,
        renew_at=renew_at,
    )


def _url(server: Server, user: User) -> SplitResult:
    address = server.server
    if "://" not in address:
        # kubectl assumes http for an address without a scheme. We do so only if the entry has no
        # TLS settings and no credentials, as for `kubectl proxy`.
        authority = server.certificate_authority or server.certificate_authority_data
        secure = authority or server.insecure_skip_tls_verify or user != User() or "@" in address
        address = f"{'https' if secure else 'http'}://{address}"
    url = urlsplit(address)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("its server is not an http or https address")
    return url


def _token(user: User) -> tuple[str, float]:
    """The token that the kubeconfig gives, if any, and when to read it again.

    kubectl's order is `tokenFile`, then `token`, then the auth-provider's.
    """
    if user.token_file:
        try:
            token = Path(user.token_file).read_text().strip()
        except OSError:
            if not user.token:
                raise
            token = ""
        return token or user.token, time.time() + _REREAD_TOKEN_FILE
    if (provider := user.auth_provider) and not user.token:
        # kubectl renews an OIDC token in the file, and a 401 makes us read it again.
        if not (token := provider.config.get("id-token", "")):
            raise ValueError(f"auth-provider {provider.name} holds no id-token; use an exec plugin")
        return token, math.inf
    return user.token, math.inf


def _pem(data: str, path: str) -> bytes:
    return b64decode(data) if data else Path(path).read_bytes() if path else b""


def _tls(server: Server, certificate: bytes, key: bytes) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts any certificate that it is given. OpenSSL would otherwise trust only a root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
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


def _identity_headers(user: User, token: str, url: SplitResult) -> str:
    login = (user.username, user.password) if user.username else login_of(url)
    headers = [
        ("Authorization", f"Bearer {token}" if token else basic_login(*login)),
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
