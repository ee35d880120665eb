"""Reads a request's path back into the kind and the object that it is about."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_RESOURCE_PATH = re.compile(
    r"/(?:api/(?P<core>[^/]+)|apis/(?P<api>[^/]+/[^/]+))"
    # `/namespaces/NAME/status` and `/finalize` belong to the Namespace itself.
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>.+))?)?"
)


class ResourcePath(NamedTuple):
    api: str
    namespace: str
    plural: str
    name: str
    subresource: str


def parse_path(path: str) -> ResourcePath | None:
    """None for a path that is about no kind, such as `/readyz` and those of discovery."""
    if not (match := _RESOURCE_PATH.fullmatch(path.partition("?")[0])):
        return None
    core, api, *rest = map(unquote, match.groups(""))
    return ResourcePath(core or api, *rest)
