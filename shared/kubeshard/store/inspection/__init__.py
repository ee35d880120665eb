"""What `status`, `explain` and the metrics read. These scripts change no work."""
