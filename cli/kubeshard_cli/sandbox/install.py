"""Installs the servers from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import os
import sys
from hashlib import blake2b
from pathlib import Path

from kubeshard.errors import SetupError

_PACKAGES = (
    "etcd=3.4.16",
    "kubernetes-client=1.34.3",
    "kubernetes-server=1.34.3",
    "openssl",
    "valkey-server=9.1.0",
)


def servers(packages: tuple[str, ...] = _PACKAGES) -> Path:
    """The folder that holds the programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubeshard"
    prefix = cache / f"servers-{blake2b(repr(packages).encode(), digest_size=4).hexdigest()}"
    finished = prefix / "finished"
    if not finished.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not finished.exists():
                    asyncio.run(_install(packages, prefix, cache / "packages"))
                    finished.touch()
        except ModuleNotFoundError:
            raise
        except Exception as error:
            raise SetupError(
                f"cannot install the servers into {cache} ({error}): check that conda-forge can "
                "be reached and that the folder, set by XDG_CACHE_HOME, is writable"
            ) from None
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    import rattler  # an extra, and needed only this once

    print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr, flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)
