"""What kubeshard is measured against, each written to be as fast as its framework allows."""
