# `Server` is the head, and there is exactly one. The cluster is removed a day after it has failed.
# See "Images" in docs/kubecluster.md for what the image needs.
apiVersion: kubecluster.org/v1alpha1
kind: KubeCluster
metadata: {name: pbs, namespace: demo}
spec:
  clusterType: pbspro
  runPolicy: {backoffLimit: 5, ttlSecondsAfterFinished: 86400}
  clusterReplicaSpec:
    Server:
      template:
        spec:
          containers: [{name: kubenode, image: YOUR_PBS_IMAGE}]
    Cpu:
      replicas: 2
      restartPolicy: ExitCode
      template:
        spec:
          containers: [{name: kubenode, image: YOUR_PBS_IMAGE}]
