groups:
  - name: kubeshard
    rules:
      - alert: KubeshardNoProducer
        expr: absent(up{job="kubeshard-producer"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No producer is up, so no change is noticed."}
      - alert: KubeshardNoWorker
        expr: max by (namespace) (kubeshard_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No worker is alive, so nothing is reconciled."}
      - alert: KubeshardRedisUnavailable
        expr: min by (namespace) (kubeshard_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A producer or worker cannot use Redis."}
      - alert: KubeshardWatchStale
        expr: max by (namespace, cluster, watch) (kubeshard_watch_staleness_seconds) > 180
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Nothing is heard of {{ $labels.watch }} in {{ $labels.cluster }}."}
      - alert: KubeshardClusterParked
        expr: max by (namespace, cluster) (kubeshard_cluster_parked) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cluster }} does not answer the workers."}
      - alert: KubeshardBacklogOld
        expr: >-
          max by (namespace, cluster, controller) (kubeshard_oldest_due_seconds) > 120
          unless max by (namespace, cluster, controller) (kubeshard_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Keys of {{ $labels.controller }} in {{ $labels.cluster }} wait for minutes."}
      - alert: KubeshardStillPaused
        expr: max by (namespace, cluster, controller) (kubeshard_paused) == 1
        for: 4h
        labels: {severity: info}
        annotations: {summary: "{{ $labels.controller }} in {{ $labels.cluster }} has been paused for hours."}
      - alert: KubeshardKeysFailing
        expr: max by (namespace) (kubeshard_failing_keys) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} keys keep failing."}
      - alert: KubeshardPassHung
        expr: sum by (namespace) (kubeshard_hung_passes) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A reconcile has outlasted its timeout."}
      - alert: KubeshardKeyKillsWorkers
        expr: max by (namespace, cluster, controller, key) (kubeshard_blamed_key) == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.controller }} {{ $labels.key }} in {{ $labels.cluster }} kills its workers."}
      - alert: KubeshardProblemReported
        expr: max by (namespace) (kubeshard_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A producer or worker reports a problem, which `kubeshard status` names."}
