"""A private Redis that keeps nothing on disk."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from kubeshard.store.url import connect
from kubeshard_cli.children import Child
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_serving


class RedisServer:
    def __init__(
        self,
        folder: Path,
        program: Path,
        *,
        socket: bool = False,
        flags: Sequence[str] = (),
        password: str = "",
    ) -> None:
        """It listens on loopback with a password, or with `socket` on a file in `folder`."""
        self._folder = folder
        config = folder / "redis.conf"
        self._command: list[str | Path] = [program, config, "--dir", folder, "--save", "", *flags]
        self.port = 0 if socket else reserved_port()
        self.password = password or secrets.token_hex(12)
        if socket:
            config.write_text("port 0\n")
            self._command += ["--unixsocket", folder / "redis.sock"]
            self.url = f"unix://{quote(str(folder))}/redis.sock"
        else:
            login = f"requirepass {self.password}\nmasterauth {self.password}\n"
            config.write_text(f"bind 127.0.0.1\nport {self.port}\n{login}")
            self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.client = connect(self.url)
        self.start()

    def start(self) -> None:
        self.child = Child(self._command, log=self._folder / "redis.log")
        wait_until_serving(self.child, "Redis", self.client.ping)

    def stop(self) -> None:
        self.child.kill()
        self.client.connection_pool.disconnect()
