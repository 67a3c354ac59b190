image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

keys:
  # Required: the name of a Secret that holds the API keys, one a line.
  secret: ""
  # The Secret's entry that holds them.
  entry: keys
  # With monitoring, the entry that holds Prometheus's key alone. List that among the keys as
  # `KEY 0%`, so that it gets no memory.
  metricsEntry: metrics

# Each replica is one pod with one GPU.
replicas: 2
# cuda or cpu.
device: cuda
# The resource of which each pod takes one, such as nvidia.com/mig-1g.10gb for a MIG slice.
gpuResource: nvidia.com/gpu
runtimeClassName: ""
# How long a stopping replica lets its work finish. Its grace period is 20 s longer.
drainSeconds: 100
# Further settings of `residuum serve`, such as RESIDUUM_MAX_SESSIONS: 64.
env: {}
# The server keeps within 70% of the memory limit.
resources:
  requests:
    cpu: 4
    memory: 16Gi
  limits:
    memory: 16Gi
nodeSelector: {}
affinity: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule

# Where the proxy and the replicas listen: "[::]" on an IPv6 cluster.
bindAddress: 0.0.0.0
ports:
  # The API, on the Service, the proxy and each replica.
  http: 8080
  # Where a replica tells the proxy how much of its memory is free.
  agent: 8081
  # The proxy's own metrics and probe.
  proxyMetrics: 8404

proxy:
  replicas: 2
  image: docker.io/library/haproxy:3.0-alpine
  # The proxy looks for this many replicas, or for `replicas` if that is more. Scaling within it
  # does not restart the proxy.
  maxReplicas: 16
  maxConnections: 2000
  clusterDomain: cluster.local
  # Each ADDRESS:PORT. By default those of the pod.
  nameservers: []
  resources:
    requests:
      cpu: 1
      memory: 256Mi
    limits:
      memory: 2Gi

service:
  type: ClusterIP
  annotations: {}

# Requests carry keys, so the ingress always has TLS.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Bodies are large and calls long. Other controllers have their own names for these settings.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "28800"
    # Paths hold session ids.
    nginx.ingress.kubernetes.io/enable-access-log: "false"

# A ServiceMonitor and the alert rules, for the Prometheus operator.
monitoring:
  enabled: false
  interval: 30s
  # The labels by which your Prometheus selects them.
  labels: {}
