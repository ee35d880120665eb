"""Runs a worker's share of the daemons. A worker whose controllers have none never imports it."""
