"""The counts of Kubernetes Events, which all workers share."""
