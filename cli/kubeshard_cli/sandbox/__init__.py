"""Real etcd, kube-apiserver and Valkey on loopback, for the demo, tests and benchmarks."""
