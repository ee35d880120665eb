"""What is known of Kubernetes' own kinds without asking a cluster."""

import re

_GROUPS = frozenset(["", "apps", "autoscaling", "batch", "policy"]) | {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "authentication"),
        *("authorization", "certificates", "coordination", "discovery", "events", "metrics"),
        *("flowcontrol.apiserver", "internal.apiserver", "networking", "node", "resource"),
        *("rbac.authorization", "scheduling", "storage", "storagemigration"),
    )
}
_CLUSTER_SCOPED = frozenset(
    [
        *("Namespace", "Node", "PersistentVolume", "ClusterRole", "ClusterRoleBinding"),
        *("CustomResourceDefinition", "APIService", "StorageClass", "CSIDriver", "CSINode"),
        *("VolumeAttachment", "PriorityClass", "RuntimeClass", "IngressClass", "FlowSchema"),
        *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
        *("CertificateSigningRequest", "PriorityLevelConfiguration", "ClusterTrustBundle"),
        *("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ComponentStatus"),
        *("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "VolumeAttributesClass"),
        *("DeviceClass", "ResourceSlice", "ServiceCIDR", "IPAddress", "NodeMetrics"),
        *("TokenReview", "SubjectAccessReview", "SelfSubjectReview"),
        *("SelfSubjectAccessReview", "SelfSubjectRulesReview"),
    ]
)
_DEPENDENTS = {
    "CronJob": ("Job",),
    "DaemonSet": ("Pod", "ControllerRevision"),
    "Deployment": ("ReplicaSet",),
    "Endpoints": ("EndpointSlice",),
    "Job": ("Pod",),
    "Node": ("Pod", "ResourceSlice"),
    "Pod": ("PersistentVolumeClaim", "ResourceClaim"),
    "ReplicaSet": ("Pod",),
    "ReplicationController": ("Pod",),
    "Service": ("EndpointSlice",),
    "StatefulSet": ("Pod", "ControllerRevision", "PersistentVolumeClaim"),
}
"""By owner, the kinds that Kubernetes itself makes with that owner as their controller."""
_IRREGULAR_PLURALS = {
    ("", "Endpoints"): "endpoints",
    ("metrics.k8s.io", "NodeMetrics"): "nodes",
    ("metrics.k8s.io", "PodMetrics"): "pods",
    ("security.openshift.io", "SecurityContextConstraints"): "securitycontextconstraints",
}


def is_built_in(api: str) -> bool:
    """False for the API version of a custom resource, such as `example.com/v1`."""
    return api.rpartition("/")[0] in _GROUPS


def is_cluster_scoped(api: str, kind: str) -> bool:
    """True for common built-in kinds with no namespace. For use when no cluster can be asked."""
    return is_built_in(api) and kind in _CLUSTER_SCOPED


def is_cluster_scoped_plural(group: str, plural: str) -> bool:
    """The same, for a kind as RBAC names it."""
    return group in _GROUPS and plural in (plural_of(f"{group}/", kind) for kind in _CLUSTER_SCOPED)


def is_made_by_kubernetes(kind: str, owner_api: str, owner_kind: str) -> bool:
    """Whether Kubernetes makes that kind for such owners, as it does a Job's Pods."""
    return is_built_in(owner_api) and kind in _DEPENDENTS.get(owner_kind, ())


def plural_of(api: str, kind: str) -> str:
    """For generated CRDs and roles. Requests use the plural that the cluster itself gives."""
    if irregular := _IRREGULAR_PLURALS.get((api.rpartition("/")[0], kind)):
        return irregular
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", kind.lower())) + "s"
