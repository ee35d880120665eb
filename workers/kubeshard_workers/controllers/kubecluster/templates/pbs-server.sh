#!/bin/bash
rm -rf /var/spool/pbs
{{.Start}}
for node in {{.Nodes}}; do
  until /opt/pbs/bin/qmgr -c "create node $node"; /opt/pbs/bin/pbsnodes "$node"; do
    sleep 5
  done
done
exec sleep infinity
