image:
  # Required. Build it from deploy/docker/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Drain and remove the highest nodes before you lower it.
replicas: 3

# Node keys, such as `num.partitions: 6`. In a value, $(POD_NAME) and $(POD_INDEX) are the pod's own.
settings: {}

# A Secret with the keys `cluster-secret` and `admin-token`. By default the chart makes one at the first
# install. Name your own if manifests are rendered without a cluster, as by `helm template` or Argo CD.
existingSecret: ""
# Further Secrets, for the settings that end in `.file`. Each is mounted at /etc/millrace/NAME.
mountedSecrets: []

storage:
  size: 100Gi
  # By default the cluster's.
  className: ""

resources:
  requests:
    memory: 1Gi

# The host that nodes listen on. By default every interface.
listenHost: ""
clusterDomain: cluster.local
# How long a pod that is to stop waits until the cluster can spare it.
safeStopSeconds: 120

networkPolicy:
  enabled: true
  # Who may reach Kafka and HTTP, as a NetworkPolicy's `from`. By default the release's namespace.
  from:
    - podSelector: {}

nodeSelector: {}
tolerations: []

fleet:
  enabled: false
  # Where instances run. By default the chart makes RELEASE-instances; one that you name must exist.
  # The fleet can read and change all that is in it, so put nothing else there.
  namespace: ""
  # Tags of the image that instances may run, beside the fleet's own.
  versions: []
  # The class of instances' volumes. By default the cluster's.
  storageClassName: ""
