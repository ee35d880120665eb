"""Floating IPs and DNS records that follow healthy nodes, for flipop's manifests."""

from pathlib import Path

from kubeshard import Controller, Permit
from kubeshard.nodematch import PERMITS, Node, Pod
from kubeshard_workers.controllers.flipop import metrics
from kubeshard_workers.controllers.flipop.options import OPTIONS
from kubeshard_workers.controllers.flipop.pool import reconcile_pool
from kubeshard_workers.controllers.flipop.pool_state import PoolState
from kubeshard_workers.controllers.flipop.record_set import RecordSetState, reconcile_record_set
from kubeshard_workers.controllers.flipop.views import FloatingIPPool, NodeDNSRecordSet

# A pool and a record set can ask for the same name, so each controller reads both kinds.
_PERMITS = [*PERMITS, Permit(FloatingIPPool, "get list"), Permit(NodeDNSRecordSet, "get list")]

pools = Controller(
    "floatingippool",
    FloatingIPPool,
    asks=[Node, Pod],
    record=PoolState,
    metrics=metrics.of_pools,
    resync=54,  # with jitter added, a pool is still reconciled at least once a minute
    events=False,
    permits=[Permit(FloatingIPPool, "patch"), Permit(Node, "get patch"), *_PERMITS],
    crds=Path(__file__).with_name("floatingippool.yaml"),
)
pools.reconcile_key(reconcile_pool)

record_sets = Controller(
    "nodednsrecordset",
    NodeDNSRecordSet,
    asks=[Node, Pod],
    record=RecordSetState,
    metrics=metrics.of_record_sets,
    resync=270,
    events=False,
    permits=[Permit(NodeDNSRecordSet, "patch"), *_PERMITS],
    crds=Path(__file__).with_name("nodednsrecordset.yaml"),
)
record_sets.reconcile_key(reconcile_record_set)

if OPTIONS.validate_specs:
    from kubeshard_workers.controllers.flipop import admission

    pools.validate(admission.validate_pool)
    record_sets.validate(admission.validate_record_set)
