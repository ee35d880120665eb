"""An index of the keys that are not well, by cause. Only passes that fail or recover touch it."""
