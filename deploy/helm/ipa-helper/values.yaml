# Build deploy/Dockerfile, push it to a registry of your own and name it here, best by digest.
image: ""
imagePullSecrets: []

# While true the pod idles, so that you can make keys, sign the network file or restore a backup.
maintenance: false

# Overrides for helper.toml, in its shape: {limits: {reports: 1000000}}.
settings: {}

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
