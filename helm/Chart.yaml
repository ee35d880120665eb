apiVersion: v2
name: kubeshard
description: Kubernetes controllers in Python that scale sideways
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
