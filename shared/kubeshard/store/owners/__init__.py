"""The cache behind `kubeshard.owners`."""
