"""What a producer or worker is told at start. The command line explains each setting."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    controllers: tuple[str, ...] = ()
    redis_url: str = "redis://localhost:6379/0"
    shard_count: int = 16
    kubeconfig: str | None = None
    contexts: tuple[str, ...] = ()
    clusters_dir: str | None = None
    clusters_allow: tuple[str, ...] = ()
    cluster_qps: int = 0
    http_port: int | None = None
    http_host: str = "0.0.0.0"
    log_level: str = "info"
    log_format: str = "auto"
    watch_silence: float = 70
    concurrency: int = 16
    shards: tuple[int, ...] = ()
    pass_timeout: float = 60
    owner_refresh: float = 600
    owner_lifetime: float = 3600
    owner_jitter: float = 1


def variable_of(name: str) -> str:
    """For a flag, or for a setting's own name."""
    plain = name.removeprefix("--").replace("-", "_").upper()
    return plain if plain == "KUBECONFIG" else f"KUBESHARD_{plain}"
