"""What a Redis server must be like for the guarantees to hold."""

from kubeshard.errors import SetupError
from kubeshard.store.node import Node, parse_info

_INFO_IN_A_SCRIPT = "return type(redis.pcall('INFO', 'server'))"


def check_server(node: Node, address: str) -> None:
    where = f"Redis at {address}"
    info = parse_info(node.send([("INFO",)])[0])
    if info["server_mode"] == "sentinel":
        raise SetupError(f"{where} is a Sentinel: use redis+sentinel://host:port/service")
    if int(info["redis_version"].partition(".")[0]) < 7:
        raise SetupError(f"{where} is version {info['redis_version']}: use 7 or later")
    # The volatile policies drop only keys that expire, and nothing that matters here does.
    if (policy := info["maxmemory_policy"]).startswith("allkeys"):
        raise SetupError(
            f"{where} has maxmemory-policy {policy}, which can drop queued work: "
            "set it to noeviction"
        )
    # Redis Enterprise refuses this. Its proxy also keeps connections open through a failover, so
    # we could not tell when the data has gone back in time.
    if "run_id" not in info or node.send([("EVAL", _INFO_IN_A_SCRIPT, 0)]) != [b"string"]:
        raise SetupError(
            f"{where} does not tell scripts its run_id, so a failover could go unnoticed: "
            "use Redis Open Source or Valkey, and not Redis Enterprise or a service built on it"
        )
