"""The schemas (cluster types: Slurm and PBS) that the settings enable."""

from kubeshard import SetupError
from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.options import DEFAULTS, OPTIONS
from kubeshard_workers.controllers.kubecluster.pbspro import PbsPro
from kubeshard_workers.controllers.kubecluster.schema import Schema
from kubeshard_workers.controllers.kubecluster.slurm import Slurm


def _schema(name: str) -> Schema:
    if name not in ("slurm", "pbspro"):
        raise SetupError(
            f"unknown schema {name!r}: set KUBESHARD_ENABLE_SCHEME to slurm, pbspro or both"
        )
    image, tries, file = (
        getattr(OPTIONS, f"{name}_init_{part}") for part in ("image", "tries", "file")
    )
    init = InitContainer(name, image, tries, file, required=file != DEFAULTS.slurm_init_file)
    return Slurm(init) if name == "slurm" else PbsPro(init)


SCHEMAS = {
    name: _schema(name) for name in map(str.strip, OPTIONS.enable_scheme.lower().split(",")) if name
}
