apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: floatingippools.flipop.digitalocean.com
spec:
  group: flipop.digitalocean.com
  scope: Namespaced
  names:
    kind: FloatingIPPool
    plural: floatingippools
    singular: floatingippool
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Provider, type: string, jsonPath: .spec.provider}
        - {name: IPs, type: string, jsonPath: .spec.ips}
        - {name: Error, type: string, jsonPath: .status.error}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Floating IPs that are kept on healthy nodes, one to a node.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [provider]
              properties:
                provider: {type: string}
                region: {type: string, description: Where new addresses are created.}
                ips:
                  description: The addresses to manage. Those that the controller buys are appended.
                  type: array
                  items: {type: string}
                desiredIPs:
                  description: How many to use, buying any that are missing. Absent means all of ips.
                  type: integer
                  minimum: 0
                assignmentCoolOffSeconds:
                  description: The least time between two assignments.
                  type: number
                  minimum: 0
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
                ips:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      state: {type: string}
                      nodeName: {type: string}
                      providerID: {type: string}
                      error: {type: string}
                assignableNodes:
                  description: Enabled nodes that have no address.
                  type: array
                  items: {type: string}
                nodeErrors:
                  description: Enabled nodes whose last assignment failed.
                  type: array
                  items: {type: string}
