#!/bin/bash
# Starts munge and Slurm. If an init container has left their programs in the directory that is
# named on standard input, it installs those first.
set -eu
shopt -s nullglob
# A container's first process ignores SIGTERM unless it has a handler.
trap 'exit 143' TERM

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
# An image that holds munge usually holds a key too, which everyone who has the image knows. Only
# beside an init image is that key kept, since the cluster's running pods may be using it.
if [ ! -d "$from/munge/sbin" ] || [ ! -e /etc/munge/munge.key ]; then
  cp "$from/munge/munge/munge.key" /etc/munge/munge.key
fi
chmod 400 /etc/munge/munge.key
chown munge /etc/munge /etc/munge/munge.key /var/{lib,run,log}/munge

for device in /dev/nvidia[0-7]; do
  echo "Name=gpu Type=gpu File=$device"
done >/etc/slurm/gres.conf

# The kubelet keeps this directory up to date. A pod that an earlier version made does not have it.
if [ -d /etc/kubecluster ]; then
  until [ "$(cat /etc/kubecluster/ready)" = true ]; do
    echo "waiting until every pod on the host network has a node"
    sleep 5
  done
  ln -sf /etc/kubecluster/slurm.conf "$SLURM_CONF"
fi

# This gives DNS the time to learn the pod's address.
sleep {{.Delay}} &
wait $!
rm -f /var/spool/clustername
munged -f --key-file=/etc/munge/munge.key --socket=/var/run/munge/munge.socket.2 \
  --log-file=/var/log/munge/munged.log --pid-file=/var/run/munge/munged.pid \
  --seed-file=/var/lib/munge/munge.seed

# If Slurm has heard from this node before, its daemons remember the address of an earlier pod.
# slurm.conf turns that cache off, but recent versions ignore the setting.
if [ {{.Daemon}} = slurmd ] && scontrol show node "${HOSTNAME%%.*}" | grep -q 'SlurmdStartTime=[0-9]'; then
  scontrol reconfigure || true
fi

# Slurm learns of other nodes only when its daemons start, so restart this one whenever the list
# changes. Running jobs outlive that.
trap 'kill $daemon; wait $daemon; exit' TERM
while true; do
  started_with=$(cksum <"$SLURM_CONF")
  {{.Daemon}} -D &
  daemon=$!
  while [ "$(cksum <"$SLURM_CONF")" = "$started_with" ]; do
    if ! kill -0 $daemon 2>/dev/null; then
      wait $daemon
      exit
    fi
    sleep 2
  done
  kill $daemon
  wait $daemon || true
done
