"""Which producer holds which watch, and the removal of data that no producer wants any more."""
