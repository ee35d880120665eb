FROM debian:trixie-slim
# As the first process of a container, `sleep` alone would ignore SIGTERM.
ENTRYPOINT ["sh", "-c", "trap 'exit 0' TERM; sleep infinity & wait"]
