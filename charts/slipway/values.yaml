# What `cargo xtask image` builds. Push it to a registry of yours.
image:
  repository: slipway
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
nodeSelector: {}
tolerations: []
# Such as SLIPWAY_LOG, or HTTPS_PROXY for the clouds.
env: []
serviceAccountAnnotations: {}
healthPort: 8081

# How many control planes are kept started, so that new Clusters with the default settings are ready at once.
spares: 0

gateway:
  # At which every replica serves all clusters, and holds the clients of those that sleep.
  port: 8443
  # The spec of a Service slipway-gateway for that port, such as {type: LoadBalancer}. Empty: there is none.
  service: {}

# The DataStore of control planes that name none.
defaultDataStore: default
kineImage: rancher/kine:v0.17.6

loadBalancers:
  # Serves the AddressPools. The replicas then use their nodes' network, each on a node of its own, and may change its
  # addresses.
  enabled: false

metal:
  # Lets servers boot from the leader. The replicas then use their nodes' network, each on a node of its own.
  enabled: false
  # The source of a volume with what `slipway metal` builds, such as {hostPath: {path: /var/cache/slipway/metal}}.
  volume: {}

etcd:
  # Runs an etcd, and makes DataStore `default` for it.
  enabled: true
  # API servers ask for its status, which some later releases (3.5.28, 3.6.4) give only to its administrator.
  image: registry.k8s.io/etcd:3.5.24-0
  # It cannot be changed later.
  members: 3
  storage:
    size: 16Gi
    # Empty: the default class.
    className: ""
  quotaBytes: "8589934592"
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
