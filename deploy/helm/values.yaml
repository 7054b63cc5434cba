image:
  # Build it with deploy/Dockerfile, and push it where your nodes can pull it.
  repository: drover
  # The chart's appVersion, unless given.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Variables for coordinators and workers, such as OTEL_EXPORTER_OTLP_ENDPOINT or DROVER_MAX_JOBS.
env: {}

serviceAccountName: ""

coordinator:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

worker:
  # With autoscaling, the fewest.
  replicas: 2
  # Splits that one worker runs at once.
  slots: 4
  autoscaling:
    # cpu, splits or none. For splits, an adapter must serve drover_slots_wanted as an external metric.
    by: cpu
    maxReplicas: 8
    cpuPercent: 70
  # How long a worker that is told to stop may take to finish its splits. Unfinished ones go to other workers.
  terminationGracePeriodSeconds: 300
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# A Secret with the keys token, worker-token, secret-key and perhaps read-only-token.
# Unless one is named, the chart makes it once.
existingSecret: ""

tls:
  # generated: the chart makes an authority and certificates once.
  # existing: the Secrets below, each with tls.crt, tls.key and ca.crt.
  # mesh: no TLS of Drover's own, since a service mesh encrypts the traffic.
  mode: generated
  existingSecrets: {coordinator: "", worker: "", client: ""}
  # Admit only callers with a certificate from the authority, besides the token.
  clientCertificates: false

etcd:
  # URLs of your own etcd. Unless there are any, the chart runs one.
  external:
    endpoints: []
    prefix: /drover
    # A Secret with ca.crt; with clientCertificate, tls.crt and tls.key too.
    tlsSecret: ""
    clientCertificate: false
    # A Secret with username and password.
    loginSecret: ""
  image: quay.io/coreos/etcd:v3.5.21
  # 1, 3 or 5. It cannot be changed after the installation, nor can the storage.
  replicas: 3
  storage: 8Gi
  storageClassName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# What jobs may name in place of an address and a login. Any value may come from a Secret:
#   shop:
#     jdbcUrl: jdbc:postgresql://shop-db:5432/shop
#     username: reader
#     password: {secret: shop-db, key: password}
datasources: {}

# A ReadWriteMany claim for jobs' files. Jobs can touch no file outside it.
sharedVolume:
  claimName: ""
  mountPath: /data

# Jobs that the coordinators run by themselves; docs/schedules.md has all keys. The job is an object, or a job file's text:
#   orders:
#     schedule: "*/15 * * * *"
#     timeZone: Etc/UTC
#     params: {region: eu}
#     job: {job: {content: [...]}}
schedules: {}

alerts:
  # A Secret whose key alerts.json names the webhooks. Restart the coordinators after a change.
  secret: ""

networkPolicy:
  enabled: true
  # Who may call the API and scrape metrics, besides the pods of this namespace: NetworkPolicy peers.
  from: []

monitoring:
  # Needs the Prometheus operator.
  podMonitor: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # For both of these.
  labels: {}
