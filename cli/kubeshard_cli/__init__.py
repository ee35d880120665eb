"""The `kubeshard` command, the demo and the local sandbox."""
