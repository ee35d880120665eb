"""The kubeconfig format, and kubectl's rule for merging files: the first to set a value wins."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml

from kubeshard.errors import SetupError


class Server(msgspec.Struct, rename="kebab", kw_only=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    install_hint: str = ""


class Provider(msgspec.Struct):
    name: str
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab", kw_only=True):
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    act_as: str = msgspec.field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    exec: Plugin | None = None
    auth_provider: Provider | None = None


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


S = TypeVar("S", bound=msgspec.Struct)
_PATHS = ("certificate_authority", "client_certificate", "client_key", "token_file")
# Every scalar stays text, so that a context named `no` or `1.10` keeps its name.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_SWITCHES = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo")
_YES, _NO = ("y", "yes", "on"), ("n", "no", "off")


class Kubeconfig:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._entries: dict[tuple[str, str], tuple[object, Path]] = {}
        self.current_context = ""
        for path in paths:
            config = _read(path)
            self.current_context = self.current_context or str(config.get("current-context", ""))
            try:
                for kind in ("cluster", "context", "user"):
                    for item in config.get(f"{kind}s", ()):
                        entry = item.get(kind, {}), path.absolute().parent
                        self._entries.setdefault((kind, item["name"]), entry)
            except (AttributeError, KeyError, TypeError):
                raise _unreadable(path, f"its {kind}s are not a list of named entries") from None

    def __str__(self) -> str:
        return f"kubeconfig {os.pathsep.join(map(str, self._paths))}"

    def context_names(self) -> list[str]:
        return [name for kind, name in self._entries if kind == "context"]

    def namespace_of(self, context: str) -> str:
        return self._entry("context", context, _Context).namespace

    def context(self, name: str) -> tuple[Server, User]:
        """Only what this context uses has to be valid. Raises ValueError."""
        context = self._entry("context", name, _Context)
        server = self._entry("cluster", context.cluster, Server)
        # Plain http carries no credentials, so there kubectl does not miss an undefined user.
        needs_user = context.user and not server.server.startswith("http://")
        return server, self._entry("user", context.user, User) if needs_user else User()

    def reach_of(self, context: str) -> tuple[str, list[str]]:
        """The command that a context runs, and the files that it reads."""
        try:
            server, user = self.context(context)
        except ValueError:  # it cannot be used at all
            return "", []
        paths = [getattr(entry, field, "") for entry in (server, user) for field in _PATHS]
        return user.exec.command if user.exec else "", list(filter(None, paths))

    def _entry(self, kind: str, name: str, shape: type[S]) -> S:
        if (kind, name) not in self._entries:
            raise ValueError(f"{kind} {name} is not defined")
        fields, folder = self._entries[kind, name]
        try:
            entry = msgspec.convert(fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{kind} {name}: {error}") from None
        for field in _PATHS:
            if path := getattr(entry, field, ""):
                setattr(entry, field, str(folder / path))
        if isinstance(entry, User) and entry.exec and os.sep in entry.exec.command:
            entry.exec.command = str(folder / entry.exec.command)
        return entry


def _read(path: Path) -> dict[str, Any]:
    try:
        # Like kubectl, ignore what follows the first document, such as a closing `---`.
        config = _resolved(next(yaml.load_all(path.read_bytes(), _Loader), None) or {})
    except OSError as error:
        raise _unreadable(path, str(error.strerror)) from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise _unreadable(path, f"it is not valid YAML{where}") from None
    if not isinstance(config, dict):
        raise _unreadable(path, "it holds no clusters or contexts")
    return config


def _resolved(value: Any) -> Any:
    """Applies what `_Loader` leaves as text: YAML's nulls, its `yes` and `no`, and `<<` merges."""
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: _resolved(each) for name, each in value.items() if each not in _NULLS}
    for name in fields.keys() & _SWITCHES:
        if (word := str(fields[name]).lower()) in _YES + _NO:
            fields[name] = word in _YES
    merged = fields.pop("<<", [])
    for defaults in merged if isinstance(merged, list) else [merged]:
        if isinstance(defaults, dict):
            fields = defaults | fields
    return fields


def _unreadable(path: Path, cause: str) -> SetupError:
    return SetupError(f"cannot read kubeconfig {path} ({cause}): correct it or set KUBECONFIG.")
