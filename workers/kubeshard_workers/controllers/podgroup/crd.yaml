apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-sigs/scheduler-plugins/pull/50
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            Pods that are useful only together. A pod joins with the label
            scheduling.x-k8s.io/pod-group, set to the name of a group in its namespace.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                minMember:
                  description: The quorum. Read as 1 when absent.
                  type: integer
                  format: int32
                  minimum: 1
                minResources:
                  description: What the quorum needs in all. Only the scheduler reads this.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
                scheduleTimeoutSeconds:
                  description: How long to wait for the quorum. Only the scheduler reads this.
                  type: integer
                  format: int32
            status:
              type: object
              properties:
                phase:
                  description: Pending, Scheduling or Running; or, for good, Finished or Failed.
                  type: string
                running:
                  description: Members that are Running. Absent means none.
                  type: integer
                  format: int32
                succeeded:
                  description: Members that have Succeeded. Absent means none.
                  type: integer
                  format: int32
                failed:
                  description: Members that have Failed. Absent means none.
                  type: integer
                  format: int32
                occupiedBy:
                  description: A member's owners as namespace/name, from when the group left Pending.
                  type: string
                scheduleStartTime:
                  description: Set by schedulers up to v0.25, and kept as it is.
                  type: string
                  format: date-time
                scheduled:
                  description: Set by schedulers up to v0.25, and kept as it is.
                  type: integer
                  format: int32
