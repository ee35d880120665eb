"""Normalises DNS names, so that all spellings of one name compare equal."""

import unicodedata

from kubeshard.providers.errors import ProviderError


def fqdn_of(domain: str, record_name: str) -> str:
    """The record's full name: in lower case and Punycode, without a final dot.

    `record_name` may be relative to the domain, full, or `@` for the domain itself.
    """
    domain, name = _spelled(domain), _spelled(record_name)
    if name in ("@", domain):
        return domain
    if name.endswith(f".{domain}"):
        return name
    if record_name.endswith("."):
        raise ProviderError(f"{record_name!r} ends with a dot, and is not a name in {domain}")
    return f"{name}.{domain}"


def _spelled(name: str) -> str:
    # Python's own `idna` codec follows an old standard, which turns straße into another domain.
    labels = unicodedata.normalize("NFC", name.lower()).removesuffix(".").split(".")
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels
    )
