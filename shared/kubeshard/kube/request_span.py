"""Names the span of an API request."""

from kubeshard.kube.paths import parse_path


def describe_request(cluster: str, method: str, path: str) -> tuple[str, dict[str, str]]:
    """The span's name and attributes.

    The path itself is left out. Its query, and what follows `proxy/`, may hold a Secret's value.
    """
    about = {"k8s.cluster.name": cluster, "http.request.method": method}
    if not (target := parse_path(path)):
        return method, about
    resource = f"{target.plural}/{target.subresource.partition('/')[0]}".removesuffix("/")
    named = {
        "k8s.namespace.name": target.namespace,
        "kubeshard.api": target.api,
        "kubeshard.resource": resource,
        "kubeshard.name": target.name,
    }
    return f"{method} {resource}", about | {name: text for name, text in named.items() if text}
