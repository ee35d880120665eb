# status.used adds up what the namespace's Running pods request.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: team
  namespace: demo
spec:
  min: {cpu: 2, memory: 4Gi}
  max: {cpu: 4, memory: 8Gi}
