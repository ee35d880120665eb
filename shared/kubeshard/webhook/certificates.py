"""Makes, shares and rotates the certificates by which API servers trust the webhook.

The replicas share *authorities*, and each signs a certificate for itself with one of them. A new
authority is made when the last has a third of its life left. API servers are told to trust it at
once, and the replicas start to use it only halfway to the old one's end. So for months each side
accepts both, and the order in which they learn of a change does not matter.
"""

import ssl
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubeshard.errors import ApiError, SetupError
from kubeshard.kube.cluster import MERGE_PATCH, Cluster
from kubeshard.log import log
from kubeshard.manifests.webhook_address import Address

_LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)
_FIELD = "authorities.json"
_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=False,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Credentials(NamedTuple):
    tls: ssl.SSLContext
    ca_bundle: bytes
    """The certificates that API servers must trust."""


class Source(Protocol):
    def current(self) -> Credentials:
        """Called every few seconds."""


def now() -> datetime:
    return datetime.now(UTC)


class Authority(msgspec.Struct, frozen=True):
    created: datetime
    expires: datetime
    certificate: str
    key: str

    @classmethod
    def new(cls) -> Self:
        key, created = ec.generate_private_key(ec.SECP256R1()), now()
        name = _name(f"kubeshard webhook authority {x509.random_serial_number() % 10**9}")
        certificate = (
            _builder(name, key, created, created + _LIFETIME)
            .issuer_name(name)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(created, created + _LIFETIME, _pem(certificate), _key_pem(key))

    def issue(self, hosts: Sequence[str]) -> tuple[str, str]:
        """A certificate for these hosts, and its key. It lasts as long as the authority."""
        signer = serialization.load_pem_private_key(self.key.encode(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        certificate = (
            _builder(_name("kubeshard webhook"), key, self.created, self.expires)
            .issuer_name(x509.load_pem_x509_certificate(self.certificate.encode()).subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(signer, hashes.SHA256())
        )
        return _pem(certificate), _key_pem(key)


class Generated:
    """Authorities that only this process knows."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._authorities: list[Authority] = []
        self._serving: tuple[Authority, ssl.SSLContext] | None = None

    def current(self) -> Credentials:
        self._authorities = self._renew()
        oldest, newest = self._authorities[0], self._authorities[-1]
        is_trusted = now() > newest.created + (oldest.expires - newest.created) / 2
        signer = newest if is_trusted else oldest
        if not self._serving or self._serving[0] != signer:
            self._serving = signer, _context(*signer.issue(self._address.hosts))
            log.info("serving a new certificate", until=f"{signer.expires:%Y-%m-%d}")
        bundle = "".join(each.certificate for each in self._authorities)
        return Credentials(self._serving[1], bundle.encode())

    def _renew(self) -> list[Authority]:
        return _renewed(self._authorities)


class Shared(Generated):
    """Authorities in a Secret. Whichever replica first finds them due renews them for all."""

    def __init__(self, address: Address, cluster: Cluster) -> None:
        super().__init__(address)
        self._cluster = cluster
        self._secrets = f"/api/v1/namespaces/{address.namespace}/secrets"
        self._path = f"{self._secrets}/{address.name}"

    def _renew(self) -> list[Authority]:
        try:
            return self._read_and_renew()
        except ApiError as error:
            if error.code != 409:
                raise
            return self._read_and_renew()  # another replica was first

    def _read_and_renew(self) -> list[Authority]:
        body = self._cluster.read("v1", "Secret", f"{self._address.namespace}/{self._address.name}")
        secret = msgspec.json.decode(body) if body else {}
        try:
            text = b64decode(secret.get("data", {}).get(_FIELD, "")) or b"[]"
            stored = msgspec.json.decode(text, type=list[Authority])
        except msgspec.DecodeError:
            raise SetupError(f"{self._path} is damaged: remove its key {_FIELD}.") from None
        if (authorities := _renewed(stored)) != stored:
            data = {_FIELD: b64encode(msgspec.json.encode(authorities)).decode()}
            if secret:
                guard = {"resourceVersion": secret["metadata"]["resourceVersion"]}
                patch = {"metadata": guard, "data": data}
                self._cluster.request("PATCH", self._path, patch, content_type=MERGE_PATCH)
            else:
                labels = {"app.kubernetes.io/name": "kubeshard"}
                metadata = {"name": self._address.name, "labels": labels}
                self._cluster.request("POST", self._secrets, {"metadata": metadata, "data": data})
        return authorities


class Mounted:
    """Files that something else renews, such as cert-manager."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: tuple[tuple[str, str], ssl.SSLContext] | None = None

    def current(self) -> Credentials:
        folder = self._folder
        try:
            pair = (folder / "tls.crt").read_text(), (folder / "tls.key").read_text()
            if not self._loaded or self._loaded[0] != pair:
                self._loaded = pair, _context(*pair)
            # With no bundle, API servers use the public authorities.
            bundle = (folder / "ca.crt").read_bytes() if (folder / "ca.crt").exists() else b""
        except (OSError, UnicodeError) as error:
            raise SetupError(
                f"cannot use tls.crt and tls.key in {folder} ({error}): "
                "correct --webhook-certificates."
            ) from None
        return Credentials(self._loaded[1], bundle)


def _renewed(authorities: list[Authority]) -> list[Authority]:
    valid = [each for each in authorities if each.expires > now()]
    is_due = not valid or valid[-1].expires - now() < _LIFETIME / 3
    return [*valid, Authority.new()] if is_due else valid


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start - _CLOCK_SKEW)
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _context(certificate: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:  # `ssl` loads keys only from files
        file.write(f"{certificate}\n{key}")
        file.flush()
        context.load_cert_chain(file.name, password="")  # never ask on the terminal
    return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(_PEM).decode()


def _key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(_PEM, form, serialization.NoEncryption()).decode()
