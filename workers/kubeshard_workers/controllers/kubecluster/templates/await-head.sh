tries=1
until nslookup {{.MasterAddr}} || getent hosts {{.MasterAddr}}; do
  if [ "$tries" -ge {{.MaxTries}} ]; then
    echo "{{.MasterAddr}} was not found" >&2
    exit 1
  fi
  tries=$((tries + 1))
  sleep 2
done
