# docs/kubernetes.md goes through these. A name that ends in "Secret" is that of a Secret in the release's namespace.

# The bucket: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, azblob://CONTAINER/PREFIX?account=NAME or minio://HOST:PORT/BUCKET/PREFIX.
store: ""
# Its keys become the agents' environment, such as AWS_ACCESS_KEY_ID. A workload identity needs none.
storeSecret: ""

image:
  repository: millrace
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3
autoscaling:
  enabled: false
  maxReplicas: 9
  cpuPercent: 60
resources:
  requests: {cpu: 1, memory: 2Gi}
  limits: {memory: 2Gi}

# Where a record must be before it is acknowledged, if its topic does not say: bucket, or etcd for quick topics.
ackAfter: bucket
# More settings, such as MILLRACE_LINGER_MS. Put no secret here.
env: {}
# Agents read their node's zone, for which they get a ClusterRole that may get nodes.
zoneFromNode: true
clusterDomain: cluster.local
# Stops the agents, and runs `millrace recover` as a Job.
recover: false

serviceAccount:
  # By default the release's name.
  name: ""
  create: true
  annotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []

auth:
  enabled: true
  superuser: admin
  # With the key "password". By default the chart makes one, and keeps it.
  passwordSecret: ""

tls:
  # With tls.crt and tls.key, for every listener.
  secret: ""
  # Its key that holds the authority. Empty for a public one.
  caKey: ca.crt

# A load balancer for each agent, which clients reach as RELEASE-N.DOMAIN:9094. It needs tls and auth.
external:
  domain: ""
  annotations: {}
  sourceRanges: []

monitoring:
  serviceMonitor: false
  alerts: false
  # By which Prometheus selects those two.
  labels: {}
  # With "username" and "password" of a user who may DESCRIBE the cluster.
  loginSecret: ""

etcd:
  # Your own etcd, in place of the chart's.
  urls: []
  # With ca.crt, tls.crt and tls.key. For its own etcd the chart makes one by default, and keeps it.
  tlsSecret: ""
  quotaGiB: 2

  # These are for your own.
  prefix: /millrace/
  shared: true
  user: ""
  # With the key "password".
  passwordSecret: ""

  # These are for the chart's.
  image: gcr.io/etcd-development/etcd:v3.6.18
  storage: 16Gi
  storageClass: ""
  # "existing" while a member that has lost its volume joins again.
  initialClusterState: new
  resources:
    requests: {cpu: 500m, memory: 2Gi}
  nodeSelector: {}
  tolerations: []
