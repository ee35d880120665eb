# The image is built from images/slurm and holds Slurm, so run with `--slurm-init-image none`.
# `Controller` is the head; it does not compute.
apiVersion: kubecluster.org/v1alpha1
kind: KubeCluster
metadata: {name: slurm, namespace: demo}
spec:
  clusterType: slurm
  clusterReplicaSpec:
    Controller:
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: kubenode
              image: kubeshard-slurm:0.1.0
              resources: {requests: {cpu: 500m, memory: 1Gi}}
    Cpu:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: kubenode
              image: kubeshard-slurm:0.1.0
              resources: {requests: {cpu: 1, memory: 1Gi}}
