apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercachedresources.cache.kcp.io
spec:
  group: cache.kcp.io
  scope: Cluster
  names:
    kind: ClusterCachedResource
    plural: clustercachedresources
    singular: clustercachedresource
    categories: [kcp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Resource, type: string, jsonPath: .spec.resource}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Selected, type: integer, jsonPath: .status.resourceCounts.local}
        - {name: Copies, type: integer, jsonPath: .status.resourceCounts.cache}
        - {name: Trouble, type: string, jsonPath: '.status.conditions[?(@.status=="False")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A publication. It has objects of this cluster copied into the hub.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [resource]
              properties:
                group:
                  description: Empty for the core group.
                  type: string
                  pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'
                version: {type: string, description: Empty for the preferred one.}
                resource: {type: string, description: The plural., pattern: '^[a-z][-a-z0-9]*[a-z0-9]$'}
                names:
                  description: Only objects with one of these names, in any namespace.
                  type: array
                  x-kubernetes-list-type: set
                  items: {type: string}
                labelSelector:
                  description: Only objects that this selects. It applies together with names.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          values: {type: array, items: {type: string}}
                identity:
                  description: A Secret whose item `key` marks the copies. One is made if this is absent.
                  type: object
                  properties:
                    secretRef:
                      type: object
                      x-kubernetes-map-type: atomic
                      properties:
                        namespace: {type: string}
                        name: {type: string}
            status:
              type: object
              properties:
                phase:
                  type: string
                  default: Initializing
                  enum: [Scheduling, Initializing, Ready, Deleting, Deleted]
                identityHash: {type: string}
                resourceCounts:
                  type: object
                  required: [local, cache]
                  properties:
                    local: {type: integer, description: Selected objects.}
                    cache: {type: integer, description: Copies in the hub.}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
                      severity: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cachedobjects.kubeshard.dev
spec:
  group: kubeshard.dev
  scope: Namespaced
  names: {kind: CachedObject, plural: cachedobjects, singular: cachedobject}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Cluster, type: string, jsonPath: .spec.source.cluster}
        - {name: Kind, type: string, jsonPath: .spec.source.kind}
        - {name: Source-Namespace, type: string, jsonPath: .spec.source.namespace}
        - {name: Source-Name, type: string, jsonPath: .spec.source.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A copy of another cluster's object, as data. It runs and grants nothing.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                source:
                  type: object
                  properties:
                    cluster: {type: string}
                    group: {type: string}
                    version: {type: string}
                    resource: {type: string}
                    kind: {type: string}
                    namespace: {type: string}
                    name: {type: string}
                    ownerReferences:
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                object:
                  description: The original, with its status.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                omitted:
                  description: TooLarge, in place of an object above 1 MiB.
                  type: string
