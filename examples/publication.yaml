# Has this cluster's labelled ConfigMaps copied into the hub, if KUBESHARD_PUBLISH allows them.
apiVersion: cache.kcp.io/v1alpha1
kind: ClusterCachedResource
metadata:
  name: shared-settings
spec:
  resource: configmaps
  labelSelector:
    matchLabels: {example.com/shared: "true"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: release
  namespace: default
  labels: {example.com/shared: "true"}
data:
  version: "1.0"
