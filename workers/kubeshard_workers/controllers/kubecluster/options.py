"""The operator's settings. Producers and workers need the same ones."""

from typing import Annotated

from msgspec import Meta

from kubeshard import Fields, read_settings

_OVERRIDE = "/etc/config/initContainer.yaml"
_Tries = Annotated[int, Meta(ge=1, le=1_000_000)]


class Options(Fields):
    gang_scheduler_name: str = ""
    enable_scheme: str = ""
    slurm_init_image: str = ""
    slurm_init_tries: _Tries = 100
    slurm_init_file: str = _OVERRIDE
    pbspro_init_image: str = ""
    pbspro_init_tries: _Tries = 100
    pbspro_init_file: str = _OVERRIDE
    validate_specs: bool = False


OPTIONS = read_settings(Options)
DEFAULTS = Options()
