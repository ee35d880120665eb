apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kubeclusters.kubecluster.org
spec:
  group: kubecluster.org
  scope: Namespaced
  names: {kind: KubeCluster, plural: kubeclusters, singular: kubecluster, shortNames: [kc, kcluster]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
      schema:
        openAPIV3Schema:
          type: object
          description: A Slurm or PBS cluster in which each pod plays one machine.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [clusterType, clusterReplicaSpec]
              properties:
                clusterType:
                  description: slurm or pbspro.
                  type: string
                mainContainer:
                  description: The container that runs the daemons. Read as kubenode when absent.
                  type: string
                clusterReplicaSpec:
                  description: >-
                    Groups of pods by replica type. Controller (slurm) or Server (pbspro) is the
                    head, and any other type is a group of workers.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      replicas:
                        description: The number of pods. Read as 1 when absent.
                        type: integer
                        format: int32
                      restartPolicy:
                        description: >-
                          Always, OnFailure, Never or ExitCode. When absent, containers restart
                          and failed pods are kept.
                        type: string
                      template:
                        description: An edit affects only the pods that are created afterwards.
                        type: object
                        properties:
                          metadata:
                            type: object
                            properties:
                              labels: {type: object, additionalProperties: {type: string}}
                              annotations: {type: object, additionalProperties: {type: string}}
                              finalizers: {type: array, items: {type: string}}
                          spec:
                            description: A pod's spec, checked in full when the pod is created.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                runPolicy:
                  type: object
                  properties:
                    CleanKubeNodePolicy:
                      description: Which pods go when the cluster fails. All (the default), Running or None.
                      type: string
                    suspend:
                      description: Removes everything that was created, until it is false again.
                      type: boolean
                      default: false
                    backoffLimit:
                      description: The container restarts, or pod replacements, at which the cluster fails.
                      type: integer
                      format: int32
                    activeDeadlineSeconds:
                      description: The cluster fails this long after it started or resumed.
                      type: integer
                      format: int64
                    ttlSecondsAfterFinished:
                      description: This object is deleted this long after the cluster failed.
                      type: integer
                      format: int32
                    schedulingPolicy:
                      description: For the PodGroup, if the operator has turned gang scheduling on.
                      type: object
                      properties:
                        minAvailable: {type: integer, format: int32}
                        queue: {type: string}
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: {type: integer, format: int32}
                        minResources:
                          type: object
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                            pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
            status:
              type: object
              properties:
                startTime: {type: string, format: date-time}
                completionTime: {type: string, format: date-time}
                lastReconcileTime: {type: string, format: date-time}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastUpdateTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
                replicaStatuses:
                  description: Pods by replica type. An absent count is zero.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      active: {type: integer, format: int32}
                      failed: {type: integer, format: int32}
                      activating: {type: integer, format: int32}
                      selector: {type: string}
