"""A single etcd that does not wait for the disk."""

from pathlib import Path

from kubeshard_cli.children import Child
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_listening


class Etcd:
    def __init__(self, folder: Path, program: Path) -> None:
        self.folder = folder
        self._port = reserved_port()
        self.url, peer = f"http://127.0.0.1:{self._port}", f"http://127.0.0.1:{reserved_port()}"
        self._command: list[str | Path] = [
            program,
            f"--data-dir={folder / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            f"--quota-backend-bytes={8 << 30}",
        ]
        self.start()

    def start(self) -> None:
        self.child = Child(self._command, log=self.folder / "etcd.log")
        wait_until_listening(self.child, "etcd", self._port)

    def stop(self) -> None:
        self.child.kill()
