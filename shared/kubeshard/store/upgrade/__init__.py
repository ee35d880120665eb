"""Taking over from a release that used format 1 in the same Redis database."""
