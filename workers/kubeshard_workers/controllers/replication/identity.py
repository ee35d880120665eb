"""A publication's identity: a key in a Secret, whose hash marks its copies."""

import secrets
from base64 import b64decode
from hashlib import sha256

from msgspec.structs import replace

from kubeshard import ApiError, Context, Resource
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.options import OPTIONS
from kubeshard_workers.controllers.replication.views import Identity, Publication, SecretReference

_KEY_BYTES = 32


class Secret(Resource, api="v1"):
    pass


class Namespace(Resource, api="v1"):
    pass


class IdentityError(Exception):
    """Its two arguments are the reason and the message for the `IdentityValid` condition."""


def identity_hash(publication: Publication, ctx: Context) -> str:
    given = publication.spec.identity and publication.spec.identity.secret_ref
    reference = given or _generate(publication, ctx)
    name, known = f"{reference.namespace}/{reference.name}", publication.status.identity_hash
    try:
        if reference.namespace != OPTIONS.identity_namespace:
            raise ValueError(f"it must be in the namespace {OPTIONS.identity_namespace}")
        if (secret := ctx.client().get(Secret, name)) is None:
            raise ValueError("it does not exist")
        if not (key := b64decode((secret.get("data") or {}).get("key") or "")):
            raise ValueError("its item `key` is empty")
        if known not in ("", found := sha256(key).hexdigest()):
            raise ValueError("its key has changed; put the earlier one back")
    except (ApiError, ValueError) as error:
        raise IdentityError("IdentityVerificationFailed", f"Secret {name}: {error}") from None
    return found


def _generate(publication: Publication, ctx: Context) -> SecretReference:
    client, namespace, name = ctx.client(), OPTIONS.identity_namespace, publication.metadata.name
    labels = {names.INSTALLATION: OPTIONS.installation}
    secret = {
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "stringData": {"key": secrets.token_urlsafe(_KEY_BYTES)},
    }
    try:
        try:
            client.create(Secret, secret)
        except ApiError as error:
            if error.reason != "NamespaceNotFound":
                raise
            client.create(Namespace, {"metadata": {"name": namespace}})
            client.create(Secret, secret)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise IdentityError("IdentityGenerationFailed", str(error)) from None
        # AlreadyExists was about the namespace, which another key has just created, so the Secret
        # is still missing.
        if client.get(Secret, f"{namespace}/{name}") is None:
            return _generate(publication, ctx)
    reference = SecretReference(namespace=namespace, name=name)
    ctx.patch(publication, spec=replace(publication.spec, identity=Identity(secret_ref=reference)))
    return reference
