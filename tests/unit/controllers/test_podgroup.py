"""How a PodGroup's phase is worked out."""

import msgspec

from kubeshard_workers.controllers.podgroup.phases import next_status
from kubeshard_workers.controllers.podgroup.views import PodGroup


def test_a_quorum_of_zero_which_older_crds_admit_is_one():
    metadata = {"name": "g", "creationTimestamp": "2020-01-01T00:00:00Z"}
    group = msgspec.convert({"metadata": metadata, "spec": {"minMember": 0}}, PodGroup)
    assert next_status(group, []).phase == "Pending"
