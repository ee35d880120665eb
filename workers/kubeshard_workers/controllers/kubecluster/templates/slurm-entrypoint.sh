#!/bin/bash
# Installs Slurm and munge from the directory that is named on standard input, and starts them.
set -eu
shopt -s nullglob

for user in slurm munge; do
  id "$user" >/dev/null 2>&1 || useradd --system "$user"
done

read -r from
[ -d "$from" ] || exit 0
for kind in bin sbin; do
  for program in "$from"/{slurm,munge}/"$kind"/*; do
    install -m 755 "$program" "/usr/$kind/"
  done
done
mkdir -p /etc/ld.so.conf.d
printf '%s\n' "$from"/{slurm/lib,slurm/lib/slurm,munge/lib} >/etc/ld.so.conf.d/kubecluster.conf
ldconfig

mkdir -p /etc/munge /var/{lib,run,log}/munge /var/spool/slurmd
[ -e /etc/munge/munge.key ] || cp "$from/munge/munge/munge.key" /etc/munge/munge.key
chmod 400 /etc/munge/munge.key
chown munge /etc/munge /etc/munge/munge.key /var/{lib,run,log}/munge

for device in /dev/nvidia[0-7]; do
  echo "Name=gpu Type=gpu File=$device"
done >/etc/slurm/gres.conf

sleep {{.Delay}}
rm -f /var/spool/clustername
munged -f --key-file=/etc/munge/munge.key --socket=/var/run/munge/munge.socket.2 \
  --log-file=/var/log/munge/munged.log --pid-file=/var/run/munge/munged.pid \
  --seed-file=/var/lib/munge/munge.seed
exec {{.Daemon}} -D
