"""Writes that the cache does not show yet. A key does not run again while it has any."""
