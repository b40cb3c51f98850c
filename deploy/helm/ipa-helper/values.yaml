# Build deploy/Dockerfile, push it to a registry of your own and name it here, best by digest.
image: ""
imagePullSecrets: []

# While true the pod idles, so that you can make keys, sign the network file or restore a backup.
maintenance: false

# Overrides for helper.toml, in its shape: {limits: {reports: 1000000}}.
settings:
  memory_limit: 10GB # keep it below resources.limits.memory, and cluster.resources' too

# Processes that share a large query. With more than one, or on a cluster, worker n listens on port
# workerPortsFrom + n, which the other two helpers must reach.
workers: 1
workerPortsFrom: 8500

# Runs the workers on a RayCluster of this release, not in the helper's pod. It needs the KubeRay
# operator, and an image built with `--target cluster`.
cluster:
  enabled: false
  # A Secret of yours, whose key `auth_token` admits a process to the cluster.
  tokenSecret: ""
  # Worker pods, one to a node, since peers reach them on their node's address.
  nodes: 2
  workersPerNode: 1
  objectStoreBytes: 2000000000
  # For each pod: workersPerNode * memory_limit, plus the object store.
  resources:
    requests: {cpu: "2", memory: 14Gi}
    limits: {memory: 14Gi}
  # For the head, and for the Ray node beside the helper.
  coordinatorResources:
    requests: {cpu: 500m, memory: 4Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

# The helper checks its callers' certificates itself, so nothing in front of it may end TLS.
service:
  type: LoadBalancer
  port: 8443
  annotations: {}

# Metrics have no authentication. They stay on loopback until you name who may read them, as
# NetworkPolicy peers: [{namespaceSelector: {matchLabels: {name: monitoring}}}].
metricsReaders: []

# Holds the keys and the budget ledger, and outlives the release.
storage:
  size: 50Gi
  className: ""

resources:
  requests: {cpu: "2", memory: 12Gi}
  limits: {memory: 12Gi}

# Keep it above the drain_seconds setting.
terminationGracePeriodSeconds: 130

podAnnotations: {}
nodeSelector: {}
tolerations: []
