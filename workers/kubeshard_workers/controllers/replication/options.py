"""The operator's settings. Producers and workers need the same ones."""

from typing import Annotated

from msgspec import Meta

from kubeshard import Fields, read_settings
from kubeshard_workers.controllers.replication.names import DEFAULT_INSTALLATION
from kubeshard_workers.controllers.replication.policy import Policy

_Name = Annotated[str, Meta(pattern="^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
_LabelValue = Annotated[str, Meta(pattern="^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")]


class Options(Fields):
    hub: str = ""
    publish: str = ""
    installation: _LabelValue = DEFAULT_INSTALLATION
    identity_namespace: _Name = "kcp-system"


OPTIONS = read_settings(Options)
POLICY = Policy(OPTIONS.publish)
