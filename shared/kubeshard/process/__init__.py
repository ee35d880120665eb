"""What every long-running process has: logs, health checks and a way to start and stop."""
