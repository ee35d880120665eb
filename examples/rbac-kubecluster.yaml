# All that kubecluster needs. Leave out the PodGroup and PriorityClass rules without gang scheduling.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeshard-kubecluster
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters/status]
    verbs: [patch]
  - apiGroups: [kubecluster.org]
    resources: [kubeclusters/finalizers]  # some clusters ask for it before blockOwnerDeletion
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, services, configmaps, secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
