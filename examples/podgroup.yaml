# Three pods that are of use only together.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: training, namespace: demo}
spec: {minMember: 3}
---
apiVersion: v1
kind: Pod
metadata:
  name: training-0
  namespace: demo
  labels: {scheduling.x-k8s.io/pod-group: training}
spec:
  containers:
    - name: main
      image: nginx:1.27
      resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: training-1
  namespace: demo
  labels: {scheduling.x-k8s.io/pod-group: training}
spec:
  containers:
    - name: main
      image: nginx:1.27
      resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: training-2
  namespace: demo
  labels: {scheduling.x-k8s.io/pod-group: training}
spec:
  containers:
    - name: main
      image: nginx:1.27
      resources: {requests: {cpu: 500m, memory: 1Gi}}
---
# Finished for good once both pods have succeeded.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: render, namespace: demo}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: render-0
  namespace: demo
  labels: {scheduling.x-k8s.io/pod-group: render}
spec:
  containers:
    - name: main
      image: nginx:1.27
      resources: {requests: {cpu: 250m, memory: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: render-1
  namespace: demo
  labels: {scheduling.x-k8s.io/pod-group: render}
spec:
  containers:
    - name: main
      image: nginx:1.27
      resources: {requests: {cpu: 250m, memory: 256Mi}}
---
# Stays Pending, since it has no pods.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: search, namespace: demo}
spec: {minMember: 4}
