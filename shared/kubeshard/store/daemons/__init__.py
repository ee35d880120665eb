"""Which worker runs each object's daemon."""
