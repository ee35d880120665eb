# podgroup, elasticquota, kubecluster, workloads, floatingippool, nodednsrecordset, replication.
# Each brings its CRDs and the least permissions that it needs.
controllers: []

# Your own controllers. `kubeshard chart-values` prints this, together with `controllers`.
declarations: {}

# Serve only these namespaces, with Roles in place of ClusterRoles. Default: the whole cluster.
namespaces: []

# Any flag of the producer, the worker or a controller, such as `publish: configmaps`.
settings: {}

# OpenTelemetry's variables for the producer and the worker. This turns tracing on:
# `OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.monitoring:4318`. Pass a token through `envFrom`.
tracing: {}

# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: kubeshard
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

crds:
  # Those that something else has installed are left alone. Where the chart is rendered without
  # asking the cluster, as by Argo CD, it cannot tell: turn this off if any exist.
  install: true

rbac:
  extraRules: []  # for workers, such as `get` on custom kinds that own pods

fleet:
  secrets: []  # each key of each Secret is one cluster's kubeconfig
  producerSecrets: []  # the same clusters with read-only credentials; default: `secrets`
  inCluster: true  # also serve this cluster, as `in-cluster`

redis:
  # A Secret that holds the URL of your own Redis, or of any node of a Redis Cluster.
  # Without it, a Valkey is bundled.
  existingSecret: ""
  urlKey: url

valkey:
  image: valkey/valkey:9.1.0-alpine
  password: ""  # default: generated once
  maxMemory: 768mb  # keep this at three quarters of the limit
  networkPolicy: true
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  pod: {}

# In each component, `pod` is merged into the pod's spec: nodeSelector, tolerations and the like.
producer:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 1Gi}
  envFrom: []
  volumeMounts: []
  volumes: []
  pod: {}

worker:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 1Gi}
  envFrom: []  # such as [{secretRef: {name: cloud-tokens}}]
  volumeMounts: []
  volumes: []
  pod: {}

# It is deployed only if a controller has a webhook.
webhook:
  validateSpecs: false  # refuse a bad KubeCluster, FloatingIPPool or NodeDNSRecordSet on apply
  url: ""  # where the clusters in `fleet.secrets` call it, such as https://hooks.example.com
  certManager:
    enabled: false  # default: the replicas make and renew their own certificates
    issuerRef: {}  # default: a private authority
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 1Gi}
  envFrom: []
  volumeMounts: []
  volumes: []
  pod: {}

autoscaling:
  mode: "off"  # keda scales workers on the backlog, hpa on CPU
  minReplicas: 2
  maxReplicas: 10
  keysPerWorker: 200
  cpuUtilization: 300  # percent of the request

dashboard:
  enabled: false
  password: ""  # default: generated once
  prefix: ""  # the path under which an Ingress serves it, such as /kubeshard
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
  pod: {}

monitoring:
  serviceMonitor: false
  alerts: false
  grafanaDashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # by which your Prometheus selects them
