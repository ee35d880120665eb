apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          x-kubernetes-validations: [rule: "self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')"]
          properties:
            spec:
              type: object
              properties:
                version: {type: integer, default: 17, x-kubernetes-validations: [rule: self == oldSelf]}
                storage: {type: string, default: 1Gi, x-kubernetes-validations: [rule: self == oldSelf]}
                migration: {type: string, default: ""}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
