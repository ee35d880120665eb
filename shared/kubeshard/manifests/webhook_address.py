"""What an installation's webhook is called, and where API servers find it."""

import re
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from kubeshard.api.confinement import checked_namespaces
from kubeshard.errors import SetupError
from kubeshard.settings import Settings

_LABEL = "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"


class Address(NamedTuple):
    namespace: str
    name: str
    """The name of both the Service and the Secret."""
    url: str = ""
    """If it is given, API servers call this and not the Service."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        namespace = min(checked_namespaces(settings.namespaces), default="default")
        given = settings.webhook_name or f"{namespace}/kubeshard-webhook"
        if not (parts := re.fullmatch(f"({_LABEL})/({_LABEL})", given)):
            raise SetupError(f"--webhook-name is {given!r}: give a Service as NAMESPACE/NAME")
        if (url := settings.webhook_url) and not _is_usable(url):
            raise SetupError(
                "--webhook-url must be like https://host:9443, with no user, path or query"
            )
        return cls(parts[1], parts[2], (url or "").rstrip("/"))

    @property
    def configuration(self) -> str:
        """The name of the webhook configurations. They are cluster-wide, so it has both parts."""
        return f"{self.name}.{self.namespace}"

    @property
    def hosts(self) -> list[str]:
        """The names that the certificate must have."""
        return [f"{self.name}.{self.namespace}.svc", *filter(None, [urlsplit(self.url).hostname])]

    def client_config(self, path: str) -> dict[str, Any]:
        if self.url:
            return {"url": self.url + path}
        service = {"namespace": self.namespace, "name": self.name, "path": path, "port": 443}
        return {"service": service}


def _is_usable(url: str) -> bool:
    parts = re.fullmatch(r"https://(?:[-\w.]+|\[[0-9a-f:.]+\])(?::(\d+))?/?", url, re.A | re.I)
    try:
        return bool(parts and urlsplit(url).port != 0)
    except ValueError:  # the port is out of range, or the brackets hold no IPv6 address
        return False
