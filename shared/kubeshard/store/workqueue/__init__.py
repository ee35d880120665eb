"""The keys that are due, their leases, and what is remembered of each between its passes."""
