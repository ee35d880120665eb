"""Turns a kubeconfig context, or a pod's service account, into an address with credentials."""

import math
import ssl
import time
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader
from requests.utils import get_environ_proxies, select_proxy

from kubeshard.errors import SetupError
from kubeshard.kube.transport import Endpoint

_REREAD_TOKEN_FILE = 60
_RENEW_EARLY = 10
_UNUSABLE = (ConfigException, OSError, ValueError, TypeError, AttributeError)


def check_context(config: Any, name: str) -> None:
    """Finds at start whatever is wrong in the files themselves."""
    _load(config, name, run_plugins=False)


def context_endpoint(config: Any, name: str) -> Endpoint:
    return _load(config, name, run_plugins=True)


def in_cluster_endpoint() -> Endpoint:
    loaded = Configuration()
    try:
        load_incluster_config(loaded, try_refresh_token=False)
        return _endpoint(loaded, time.time() + _REREAD_TOKEN_FILE, compress=True)
    except _UNUSABLE as error:
        raise SetupError(
            f"cannot use this pod's service account ({error}): mount its token"
        ) from None


def _load(config: Any, name: str, *, run_plugins: bool) -> Endpoint:
    loaded = Configuration()
    try:
        loader = KubeConfigLoader(config, active_context=name, config_base_path=None)
        user = loader._user.value if loader._user else {}
        user_name = loader.current_context["context"].get("user")
        if user_name and not any(known["name"] == user_name for known in config.value["users"]):
            raise ConfigException(f"its user {user_name} is not defined")
        uses_plugin = "exec" in user or "auth-provider" in user
        if run_plugins or not uses_plugin:
            loader._load_authentication()
        loader._load_cluster_info()
        loader._set_config(loaded)
        # The library logs a failed plugin and carries on as the anonymous user.
        if run_plugins and uses_plugin and not (loaded.api_key or loaded.cert_file):
            raise ConfigException("its credential plugin gave no credential")
        if expiry := getattr(loader, "expiry", None):
            renew_at = max(expiry.timestamp() - _RENEW_EARLY, time.time() + 1)
        else:
            renew_at = time.time() + _REREAD_TOKEN_FILE if "tokenFile" in user else math.inf
        loaded.host = loader._cluster["server"]
        loaded.proxy = loader._cluster.safe_get("proxy-url")
        return _endpoint(
            loaded, renew_at, compress=not loader._cluster.safe_get("disable-compression")
        )
    except _UNUSABLE as error:
        raise SetupError(
            f"cannot use context {name} of {config.name} ({error}): "
            f"correct it until `kubectl --context {name} version` works"
        ) from None


def _endpoint(loaded: Any, renew_at: float, *, compress: bool) -> Endpoint:
    server = urlsplit(loaded.host if "://" in loaded.host else f"https://{loaded.host}")
    if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
        raise ValueError("its server is not an http or https address")
    tls = None
    if server.scheme == "https":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not loaded.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif loaded.ssl_ca_cert:
            tls.load_verify_locations(loaded.ssl_ca_cert)
        else:
            tls.load_default_certs()
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    proxy = loaded.proxy or _environment_proxy(server.geturl(), server.hostname)
    if proxy and urlsplit(proxy).scheme != "http":
        raise ValueError("only http:// proxies are supported")
    authorization = loaded.api_key.get("BearerToken", "").strip()
    if not authorization.isprintable():
        raise ValueError("its token spans several lines")
    return Endpoint(
        server=server,
        tls=tls,
        tls_name=loaded.tls_server_name or server.hostname,
        proxy=urlsplit(proxy) if proxy else None,
        authorization=authorization,
        compress=compress,
        renew_at=renew_at,
    )


def _environment_proxy(url: str, host: str) -> str | None:
    """HTTPS_PROXY and NO_PROXY, never for loopback, as in kubectl."""
    try:
        loopback = ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    return None if loopback else select_proxy(url, get_environ_proxies(url))
