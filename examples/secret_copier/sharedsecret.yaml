apiVersion: example.com/v1
kind: SharedSecret
metadata:
  name: registry
spec:
  namespace: platform
  name: registry-login
  to:
    example.com/registry: "true"
