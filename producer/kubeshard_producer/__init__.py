"""Lists and watches clusters, caches their objects in Redis, and enqueues the affected keys."""
