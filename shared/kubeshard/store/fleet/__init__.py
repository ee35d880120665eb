"""What spans clusters: the live processes, the identities of clusters, and rate limits."""
