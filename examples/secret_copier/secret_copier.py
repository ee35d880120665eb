"""Keeps a copy of a Secret in each namespace that has certain labels.

A SharedSecret is cluster-scoped, so a tenant of one namespace cannot create one to take another's
Secret. Choose labels that tenants cannot set: whoever may label a namespace can get a copy. A
Secret that somebody else has made is never overwritten.
"""

from typing import Annotated

from msgspec import Meta

from kubeshard import Context, Controller, Fields, LabelSelector, Resource, immutable


class Spec(Fields):
    namespace: Annotated[str, Meta(min_length=1), immutable()]
    """The namespace of the Secret to copy."""
    name: Annotated[str, Meta(min_length=1), immutable()]
    """The name of that Secret, and of its copies."""
    to: Annotated[dict[str, str], Meta(min_length=1)]
    """The labels that a namespace needs to get a copy."""


class SharedSecret(Resource, api="example.com/v1", namespaced=False):
    spec: Spec


class Namespace(Resource, api="v1", namespaced=False):
    pass


class Secret(Resource, api="v1"):
    type: str


copier = Controller(
    "secret-copier", SharedSecret, owns=[Secret], asks=[Secret, Namespace], crds=SharedSecret
)


@copier.reconcile
def copy(shared: SharedSecret, ctx: Context) -> None:
    spec = shared.spec
    sources = ctx.watch(Secret, namespaces=spec.namespace, names=spec.name)
    targets = ctx.watch(Namespace, LabelSelector(match_labels=spec.to))
    for source in sources.all():  # there is one, or none
        # A Secret's type cannot change. A copy of another type is pruned, and then made again.
        outdated = {
            old.metadata.namespace for old in ctx.related(Secret) if old.type != source.type
        }
        wanted = set(targets.names()) - outdated - {spec.namespace}
        body = {"type": source.type, "data": ctx.secret_data(source)}
        copies = [{"metadata": {"name": spec.name, "namespace": each}, **body} for each in wanted]
        ctx.apply(Secret, copies)
    ctx.prune(Secret)
