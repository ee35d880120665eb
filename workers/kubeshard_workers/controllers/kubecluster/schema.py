"""A schema is the code for one `clusterType`. slurm.py and pbspro.py implement this interface."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.layout import Group, Layout

Ports = dict[str, int]

CONFIG, SHARED, KEY = "config", "shared", "key"


class Mount(NamedTuple):
    volume: str
    """CONFIG, SHARED or KEY."""
    path: str
    file: str = ""
    read_only: bool = False


class Parts(NamedTuple):
    """What a schema adds to one group's pods."""

    command: str
    env: Mapping[str, str]
    main_env: Mapping[str, str]
    init_mounts: Sequence[Mount]
    main_mounts: Sequence[Mount]


class Schema(Protocol):
    head_type: str
    shared_volume: str
    has_munge_key: bool
    init: InitContainer | None
    """None if the main image holds the programs."""

    def check(self, layout: Layout) -> None:
        """Raises `Invalid` if the layout breaks a rule of this cluster type."""

    def ports(self, layout: Layout, files: Mapping[str, str], in_use: Ports) -> Ports | None:
        """The ports that the stored files, the running cluster or the spec already determine.

        Returns None if nothing determines them, so that any ports may be chosen.
        """

    def files(self, layout: Layout, ports: Ports, hosts: Mapping[str, str]) -> dict[str, str]:
        """The ConfigMap's data. `hosts` gives the node of each pod that is bound."""

    def parts(self, layout: Layout, group: Group, ports: Ports) -> Parts: ...
