producer: PATH="$PATH:.venv/bin" exec kubeshard producer
worker: PATH="$PATH:.venv/bin" exec kubeshard worker ${KUBESHARD_HTTP_PORT:+--http-port=$((KUBESHARD_HTTP_PORT + 1 + PORT % 100))}
dashboard: PATH="$PATH:.venv/bin" exec kubeshard dashboard
