set -e
cp -R /opt/pbs /opt/postgres /mnt/share/
