"""`kubeshard run --reload`: finds the author's files, and notices when one of them is edited."""

import contextlib
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import watchfiles

from kubeshard_cli import local_modules
from kubeshard_cli.local_modules import Report

_QUIET_MS = 200

logging.getLogger("watchfiles").setLevel(logging.WARNING)


class Sources:
    """The files of one version of the controllers."""

    def __init__(self, controllers: Sequence[str], earlier: "Sources | None") -> None:
        self._read_at = time.time()
        report = _load(controllers)
        self.error = report.error
        """Why this version cannot be imported, or empty."""
        self.has_webhooks = report.has_webhooks
        self._files: set[Path] = set(map(Path, report.files))
        if self.error and earlier:  # the import may have stopped before it reached the others
            self._files |= earlier._files

    def edits(self) -> Iterator[Path | None]:
        """Yields a file that has been edited, or None after each quiet moment."""
        # Folders are watched, since many editors save by replacing the file.
        folders = {file.parent for file in self._files if file.parent.is_dir()} or {Path.cwd()}
        batches = watchfiles.watch(
            *folders,
            watch_filter=lambda _, path: self._matters(Path(path)),
            recursive=False,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
        )
        for number, batch in enumerate(batches):
            edited = [Path(path) for _, path in batch]
            if number == 0:  # the watcher has only just started
                present = (file for folder in folders for file in folder.glob("*.py"))
                edited += filter(self._has_changed_since_reading, filter(self._matters, present))
            yield min(edited, default=None)

    def _matters(self, path: Path) -> bool:
        # A failed import may be waiting for a module that does not exist yet.
        return path in self._files or bool(self.error and path.suffix == ".py")

    def _has_changed_since_reading(self, file: Path) -> bool:
        with contextlib.suppress(OSError):
            return self._read_at <= file.stat().st_mtime <= time.time()
        return False


def _load(controllers: Sequence[str]) -> Report:
    with tempfile.NamedTemporaryFile(prefix="kubeshard-") as file:
        command = [sys.executable, "-P", "-m", local_modules.__name__, file.name, *controllers]
        status = subprocess.run(command, stdin=subprocess.DEVNULL).returncode
        if written := file.read():
            return msgspec.json.decode(written, type=Report)
    files = {str(Path(name).resolve()) for name in controllers if name.endswith(".py")}
    return Report(files, f"importing the controllers ends the process, with status {status}")
