apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodednsrecordsets.flipop.digitalocean.com
spec:
  group: flipop.digitalocean.com
  scope: Namespaced
  names:
    kind: NodeDNSRecordSet
    plural: nodednsrecordsets
    singular: nodednsrecordset
    shortNames: [nodedns]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Record, type: string, jsonPath: .spec.dnsRecordSet.recordName}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Error, type: string, jsonPath: .status.error}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A records that list the addresses of healthy nodes.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                provider: {type: string, description: Defaults to digitalocean.}
                addressType:
                  description: >-
                    A type in a node's status.addresses, by default ExternalIP; or
                    flipop.digitalocean.com/ipv4-reserved-ip for its floating IP.
                  type: string
                match:
                  description: Which nodes are enabled. Absent means every ready, untainted one.
                  type: object
                  properties:
                    nodeLabel: {type: string, description: A label selector for nodes.}
                    podLabel: {type: string, description: The node must run a ready pod that this selects.}
                    podNamespace: {type: string, description: Where that pod is. Empty means anywhere.}
                    tolerations:
                      description: Taints that do not disqualify a node.
                      type: array
                      items:
                        type: object
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          value: {type: string}
                          effect: {type: string}
                dnsRecordSet:
                  type: object
                  properties:
                    provider: {type: string, description: Defaults to spec.provider.}
                    zone: {type: string, description: A domain; for Cloudflare the zone's id.}
                    recordName: {type: string, description: A full name or one relative to the zone.}
                    ttl: {type: integer}
            status:
              type: object
              properties:
                error: {type: string}
                state: {type: string}
