"""`kubeshard view`, which prints view classes from a cluster's schema."""
