"""The Kubernetes client: raw JSON bodies over kept-alive connections."""
