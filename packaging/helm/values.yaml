# docs/kubernetes.md shows how these are used.

# The image that you have built from the Containerfile, with its tag. It is required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []  # names of Secrets

# The storage nodes, one address each, as in 10.0.0.1:1234. Commas join the paths of one node.
# Pools record these addresses, so they must not change. If the list is empty, each install and
# upgrade takes the internal addresses of the hosts that have storage.label.
members: []

# A Secret in the release's namespace that has the key under the name "key". Without one, the
# first install makes the Secret RELEASE-key, and neither an upgrade nor an uninstall touches it.
existingSecret: ""

# With false, TCP paths are authenticated and not encrypted.
encrypt: true
logLevel: info

# A volume's copies go to different zones, and one goes to the zone of its first pod. Choose this
# at the install, because the kubelet refuses a driver whose zone has changed.
#   host:  each host is a zone. A storage host's name may then have at most 64 characters.
#   label: the host's label topology.kubernetes.io/zone, which pods inherit from Kubernetes 1.35 on.
#   none:  copies go to different storage nodes, wherever the pod is.
zone: host

storage:
  # With true, rmr-stord runs on each host whose label is "true". With false, the storage nodes
  # run outside the cluster, and members and existingSecret are required.
  enabled: true
  label: rmr-nbd.io/storage
  # The folder on each host that holds the data. An upgrade cannot change it.
  dir: /var/lib/rmr
  # With false, a host that lacks the folder runs no storage node, and so does not pass for an empty one.
  createDir: true
  port: 1234
  # With true it listens on every address of the host, as a separate storage network needs.
  listenEverywhere: false
  # RDMA and stores on block devices need a privileged container.
  privileged: false
  # How long a storage node, or a drain of its host, waits for pools that cannot do without it.
  stopWaitSeconds: 1800
  # One small pod on each storage host lets only one of them be drained at a time.
  drainGuard:
    enabled: true
    # The number of storage hosts. 0 means the number of members.
    replicas: 0
  extraArgs: []  # for rmr-stord serve
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  tolerations: []

controller:
  # With true, no pod is scheduled whose new claim is larger than the room that is left.
  capacity: false
  # Needed if pods cannot reach the storage nodes.
  hostNetwork: false
  extraArgs: []  # for rmr-csi controller
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

node:
  kubeletDir: /var/lib/kubelet
  # With false, the hosts must load nbd and loop themselves.
  loadModules: true
  extraArgs: []  # for rmr-csi node
  # Set no memory limit: every volume of the host waits while the plugin is away.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
    - operator: Exists

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  attacher: registry.k8s.io/sig-storage/csi-attacher:v4.13.1
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
  resources:
    requests: {cpu: 10m, memory: 32Mi}

storageClass:
  create: true
  name: rmr
  default: false
  reclaimPolicy: Delete
  volumeBindingMode: WaitForFirstConsumer
  mountOptions: []
  parameters: {}

snapshots:
  # true, false, or auto, which means true if the cluster has the VolumeSnapshot API.
  enabled: auto
  class:
    create: true
    name: rmr
    default: false
    deletionPolicy: Delete
