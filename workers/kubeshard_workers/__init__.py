"""The RQ worker, and the bundled controllers."""
