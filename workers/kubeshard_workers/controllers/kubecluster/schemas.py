"""The schemas (cluster types: Slurm and PBS) that the settings enable."""

from collections.abc import Collection

from kubeshard import SetupError
from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.options import DEFAULTS, OPTIONS
from kubeshard_workers.controllers.kubecluster.pbspro import PbsPro
from kubeshard_workers.controllers.kubecluster.schema import Schema
from kubeshard_workers.controllers.kubecluster.slurm import Slurm

_INIT_IMAGES = {"slurm": OPTIONS.slurm_init_image, "pbspro": OPTIONS.pbspro_init_image}
_NO_INIT_IMAGE = "none"


def _enabled() -> list[str]:
    named = [name for name in map(str.strip, OPTIONS.enable_scheme.lower().split(",")) if name]
    return named or [name for name, image in _INIT_IMAGES.items() if image]


def _schema(name: str) -> Schema:
    if name not in _INIT_IMAGES:
        raise SetupError(
            f"unknown schema {name!r}: set KUBESHARD_ENABLE_SCHEME to slurm, pbspro or both"
        )
    init = None
    if (image := _INIT_IMAGES[name]).lower() != _NO_INIT_IMAGE:
        tries, file = (getattr(OPTIONS, f"{name}_init_{part}") for part in ("tries", "file"))
        init = InitContainer(name, image, tries, file, required=file != DEFAULTS.slurm_init_file)
    return Slurm(init) if name == "slurm" else PbsPro(init)


SCHEMAS = {name: _schema(name) for name in _enabled()}


def check_init_images(_clusters: Collection[str] | None) -> None:
    """Called at start and not on import, so that `kubeshard crds` and `rbac` need no image."""
    for name in SCHEMAS or ["slurm"]:
        if not _INIT_IMAGES[name]:
            raise SetupError(
                f"kubecluster has no default images: set KUBESHARD_{name.upper()}_INIT_IMAGE to an "
                f"init image, or to {_NO_INIT_IMAGE} if the main image holds the programs"
            )
