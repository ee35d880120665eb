"""What producers and workers have in common: loading controllers, logs and health checks."""
