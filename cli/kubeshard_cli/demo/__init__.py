"""`kubeshard demo`."""
