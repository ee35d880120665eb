# All that podgroup and elasticquota need. Bind it to the user or service account they run as.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeshard
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]  # its UID identifies the cluster
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups, elasticquotas]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups/status, elasticquotas/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
