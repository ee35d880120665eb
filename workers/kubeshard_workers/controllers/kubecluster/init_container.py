"""The init container that copies the Slurm or PBS programs in, so the main image needs neither."""

import shlex
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kubeshard import SetupError
from kubeshard_workers.controllers.kubecluster.rendering import fill, render


class _Override(msgspec.Struct):
    command: list[str] = []
    args: list[str] = []
    volume_mounts: list[dict[str, Any]] = msgspec.field(name="volumeMounts", default_factory=list)


class InitContainer:
    def __init__(self, schema: str, image: str, tries: int, file: str, *, required: bool) -> None:
        """`file` overrides the container. Unless it is `required`, it need not exist."""
        self._schema = schema
        self._values = {"InitContainerImage": image, "MaxTries": tries}
        self._override = ""
        try:
            if required or Path(file).exists():
                self._override = Path(file).read_text(encoding="utf-8-sig")
                msgspec.convert(self._overridden("head"), _Override)
        except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            raise SetupError(
                f"cannot use the init container file {file} ({error!r}): make it a YAML list of "
                f"containers, or set KUBESHARD_{schema.upper()}_INIT_FILE"
            ) from None

    def container(self, head: str, *, on_head: bool) -> dict[str, Any]:
        override = self._overridden(head) if self._override else {}
        command = [*override.pop("command", ()), *override.pop("args", ())]
        script = render(f"{self._schema}-init.sh")
        if command and not on_head:
            script += f"exec {shlex.join(command)}\n"
        elif not on_head:
            script += render("await-head.sh", MasterAddr=head, **self._values)
        return {
            "name": f"init-{self._schema}",
            "image": self._values["InitContainerImage"],
            "imagePullPolicy": "IfNotPresent",
            "resources": {
                "requests": {"cpu": "50m", "memory": "10Mi"},
                "limits": {"cpu": "100m", "memory": "20Mi"},
            },
            **override,
            "command": ["sh", "-c", script],
        }

    def _overridden(self, head: str) -> dict[str, Any]:
        return {**yaml.safe_load(fill(self._override, MasterAddr=head, **self._values))[0]}
