set -e
until [ "$(cat /tmp/configmap-ready/ready)" = true ]; do
  echo "waiting until every pod on the host network has a node"
  sleep 5
done
cp -R /etc/slurm/. /mnt/share/
