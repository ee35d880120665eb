# The main container of a KubeCluster's pods. It holds Slurm, so it needs no init image.
FROM debian:trixie-slim
# Installing munge makes a key, which everyone who has the image would know.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends munge slurmctld slurmd slurm-client \
  && rm -r /var/lib/apt/lists/* /etc/munge/munge.key
# The pod's own limits apply. Slurm would otherwise ask systemd for a cgroup, and a pod has none.
RUN echo CgroupPlugin=disabled > /etc/slurm/cgroup.conf
