# Each step is skipped if the image lacks its file.
for shared in /mnt/share/*; do
  [ -e "$shared" ] && cp -Rn "$shared" /opt/
done
for program in /opt/pbs/sbin/pbs_iff /opt/pbs/sbin/pbs_rcp; do
  [ -e "$program" ] && chmod +s "$program"
done
[ -e /opt/pbs/init.sh ] && bash /opt/pbs/init.sh
[ -e /etc/profile.d/pbs.sh ] && . /etc/profile.d/pbs.sh
[ -e /etc/init.d/pbs ] && /etc/init.d/pbs status
