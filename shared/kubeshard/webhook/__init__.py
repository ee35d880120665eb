"""`kubeshard webhook`: the process that API servers call for admission and conversion."""
