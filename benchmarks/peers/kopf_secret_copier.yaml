apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sharedsecrets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: SharedSecret, plural: sharedsecrets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [namespace, name, to]
              properties:
                namespace: &fixed {type: string, minLength: 1, x-kubernetes-validations: [rule: self == oldSelf]}
                name: *fixed
                to: {type: object, minProperties: 1, additionalProperties: {type: string}}
