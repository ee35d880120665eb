apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: teams.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Team, plural: teams}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Running, type: integer, jsonPath: .status.running}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              properties:
                running: {type: integer}
