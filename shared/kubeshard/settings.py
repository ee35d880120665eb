"""Every setting, each declared once with its default, help, bounds and the commands that take it.

The command line makes a flag and an environment variable of each field: `redis_url` is
`--redis-url` and `KUBESHARD_REDIS_URL`. It also enforces the bounds, which `Settings` does not.
Keep the imports light, because `kubeshard --help` loads this module.
"""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

INITIAL_CONCURRENCY = 16
"""How many passes run at once without `--concurrency`, until the worker finds a better number."""


class Bounds(NamedTuple):
    min: int | None
    max: int
    min_open: bool = False
    """If true, `min` itself is not allowed."""


class Declaration(NamedTuple):
    """What the command line needs to know of a setting, beyond its name and type."""

    commands: tuple[str, ...]
    help: str
    default_text: str
    bounds: Bounds | None
    choices: tuple[str, ...]
    metavar: str | None


def _setting(
    default: T,
    commands: tuple[str, ...],
    help: str,
    *,
    default_means: str = "",
    bounds: Bounds | None = None,
    choices: tuple[str, ...] = (),
    metavar: str | None = None,
) -> T:
    """`{default}` in `help` becomes the default, or `default_means` if that is given."""
    text = default_means or str(default or "none")
    declaration = Declaration(commands, help.format(default=text), text, bounds, choices, metavar)
    return field(default=default, metadata={"declaration": declaration})


_PRODUCER = ("producer", "run")
_WORKER = ("worker", "run")
_WEBHOOK = ("webhook", "run")
_SERVICES = ("producer", "worker", "run")
_PROCESSES = (*_SERVICES, "webhook")
_USE_CONTROLLERS = (*_PROCESSES, "clear-finalizers", "chart-values", "crds", "rbac")
_USE_REDIS = (
    *_SERVICES,
    "dashboard",
    "status",
    "explain",
    "requeue",
    "pause",
    "resume",
    "workloads",
)
_USE_CLUSTERS = (*_PROCESSES, "clear-finalizers", "owner", "workloads", "copies", "view")

_PORT = Bounds(1, 65535)
_SECONDS = Bounds(0, 86400, min_open=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`--help` lists the settings in this order."""

    controllers: tuple[str, ...] = _setting(
        (),
        _USE_CONTROLLERS,
        "Comma-separated: podgroup, elasticquota, kubecluster, workloads, floatingippool, "
        "nodednsrecordset, replication, a module or a .py file.",
        metavar="NAMES",
    )
    redis_url: str = _setting(
        "redis://localhost:6379/0",
        _USE_REDIS,
        "redis://, rediss://, unix:// or redis+sentinel://. Default: {default}.",
        metavar="URL",
    )
    # The replication controller reads the same two variables as settings of its own.
    hub: str | None = _setting(
        None,
        ("copies",),
        "The hub's cluster name. Default: {default}.",
        default_means="the current context",
        metavar="NAME",
    )
    installation: str | None = _setting(
        None,
        ("copies",),
        "Whose copies. Default: {default}.",
        default_means="default",
        metavar="ID",
    )
    kubeconfig: str | None = _setting(
        None,
        _USE_CLUSTERS,
        "Default: {default}.",
        default_means="~/.kube/config, else the pod's service account",
        metavar="PATHS",
    )
    contexts: tuple[str, ...] = _setting(
        (),
        _USE_CLUSTERS,
        "Comma-separated names or globs. Default: {default}.",
        default_means="the current context",
        metavar="NAMES",
    )
    clusters_dir: str | None = _setting(
        None,
        _USE_CLUSTERS,
        "A folder with a kubeconfig for each cluster, used in place of the above.",
        metavar="FOLDER",
    )
    clusters_allow: tuple[str, ...] = _setting(
        (),
        _USE_CLUSTERS,
        "Commands and outside files that kubeconfigs in a mounted Secret may use, as globs.",
        metavar="GLOBS",
    )
    namespaces: tuple[str, ...] = _setting(
        (),
        (*_PROCESSES, "clear-finalizers", "crds", "rbac"),
        "Serve only these, comma-separated, and need only Roles. Default: {default}.",
        default_means="the whole cluster",
        metavar="NAMES",
    )
    shard_count: int = _setting(
        16, _SERVICES, "The same in every process. Default: {default}.", bounds=Bounds(1, 256)
    )
    http_port: int | None = _setting(
        None,
        _PROCESSES,
        "Serves /metrics, /healthz and /readyz. Default: {default}.",
        default_means="off",
        bounds=_PORT,
    )
    http_host: str = _setting(
        "*",
        _PROCESSES,
        "The address for that port. Default: {default}, which is all of IPv4 and IPv6.",
        metavar="ADDRESS",
    )
    log_level: str = _setting(
        "info", _PROCESSES, "Default: {default}.", choices=("debug", "info", "warning", "error")
    )
    log_format: str = _setting(
        "auto",
        _PROCESSES,
        "Default: {default}, which is text on a terminal and JSON elsewhere.",
        choices=("auto", "json", "text"),
    )
    watch_silence: float = _setting(
        70,
        _PRODUCER,
        "Seconds without a byte after which a watch reconnects. Default: {default}.",
        bounds=_SECONDS,
    )
    concurrency: int | None = _setting(
        None,
        _WORKER,
        "A fixed number of reconciles at once in one worker. Default: {default}.",
        default_means="adaptive",
        bounds=Bounds(1, 512),
    )
    cluster_qps: int = _setting(
        0,
        _WORKER,
        "Requests a second to one cluster, from all workers together. Default: {default}.",
        default_means="no limit",
        bounds=Bounds(0, 100_000),
    )
    pass_timeout: float = _setting(
        60,
        _WORKER,
        "Seconds after which a reconcile may write no more. Default: {default}.",
        bounds=_SECONDS,
    )
    owner_refresh: float = _setting(
        600,
        _WORKER,
        "Seconds until a cached scale reply is read again. Default: {default}.",
        bounds=_SECONDS,
    )
    owner_lifetime: float = _setting(
        3600,
        _WORKER,
        "Seconds that it is kept after its last use. Default: {default}.",
        bounds=_SECONDS,
    )
    owner_jitter: float = _setting(
        1,
        _WORKER,
        "The most that is added to a refresh period, as a share of it. Default: {default}.",
        bounds=Bounds(None, 100),
    )
    shards: tuple[int, ...] = _setting(
        (),
        ("worker",),
        "The shards to serve, as 0-3,7. Default: {default}.",
        default_means="all",
        metavar="LIST",
    )
    workers: int = _setting(
        1, ("run",), "Worker processes. Default: {default}.", bounds=Bounds(1, 256)
    )
    webhook_port: int = _setting(
        9443, _WEBHOOK, "Where webhooks are served, over TLS. Default: {default}.", bounds=_PORT
    )
    webhook_name: str | None = _setting(
        None,
        ("webhook", "crds", "rbac"),
        "The webhook's Service, and the Secret with its certificates. Default: {default}.",
        default_means="kubeshard-webhook",
        metavar="NAMESPACE/NAME",
    )
    webhook_url: str | None = _setting(
        None,
        (*_WEBHOOK, "crds"),
        "Where API servers call the webhook. Default: {default}.",
        default_means="the service",
        metavar="URL",
    )
    webhook_certificates: str | None = _setting(
        None,
        (*_WEBHOOK, "rbac"),
        "A folder with tls.crt, tls.key and ca.crt. Default: {default}.",
        default_means="generated",
        metavar="FOLDER",
    )
    dashboard_port: int = _setting(9181, ("dashboard",), "Default: {default}.", bounds=_PORT)
    dashboard_host: str = _setting(
        "127.0.0.1", ("dashboard",), "Default: {default}. Any other needs a password."
    )
    dashboard_prefix: str = _setting(
        "", ("dashboard",), "The path under which a proxy serves it, such as /kubeshard."
    )
    dashboard_password: str = _setting(
        "", ("dashboard",), "For HTTP basic authentication, with any user name."
    )

    def for_command(self, command: str) -> dict[str, Any]:
        """The values of the settings that this command takes, by name."""
        return {name: getattr(self, name) for name in declarations_for(command)}


DECLARATIONS: dict[str, Declaration] = {
    each.name: each.metadata["declaration"] for each in fields(Settings)
}


def declarations_for(command: str) -> dict[str, Declaration]:
    return {name: each for name, each in DECLARATIONS.items() if command in each.commands}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    """The environment variable for a setting, given its name or its flag."""
    plain = name.removeprefix("--").replace("-", "_").upper()
    return plain if plain == "KUBECONFIG" else f"KUBESHARD_{plain}"
