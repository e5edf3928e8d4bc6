package csirig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// container runs a command as a container runtime would: in a cgroup, with a host name and mounts of its own.
// It also gives it the node's own /dev/rmr and /sys/block, since all nodes of a guest share one kernel.
const container = `set -e
	node=$1
	echo $$ >"$node/cgroup/$2/cgroup.procs"
	echo "$2" >/proc/sys/kernel/hostname
	mount --bind "$node/links" /dev/rmr
	[ ! -d "$node/block" ] || mount --bind "$node/block" /sys/block
	shift 2
	exec "$@"`

// Node is a Kubernetes node with its plugin, which can be started again.
type Node struct {
	spec.NodeClient
	*rig.Process // the latest
	Host         *rig.Rig
	Name         string
	Endpoint     string
	// Kubelet is a folder whose mounts the plugin shares with the caller.
	Kubelet string
	Flags   []string

	cluster *Cluster
	starts  int
}

// NewNode prepares a node, and does not start its plugin. If devices are named, such as nbd0, it sees no others. Two
// nodes can then have the same pool, as two kernels could, provided that their hosts have networks of their own.
func (c *Cluster) NewNode(host *rig.Rig, name string, devices ...string) *Node {
	host.T.Helper()
	n := &Node{Host: host, Name: name, Endpoint: "unix://" + host.Path("csi.sock"), Kubelet: host.Path("kubelet"), cluster: c}
	n.NodeClient = spec.NewNodeClient(Dial(host, n.Endpoint))
	host.Must(os.MkdirAll("/dev/rmr", 0o755))
	n.mount("tmpfs", host.Path("links"))
	n.mount("cgroup2", host.Path("cgroup"))
	n.mount("tmpfs", n.Kubelet)
	host.Must(unix.Mount("", n.Kubelet, "", unix.MS_SHARED, ""))
	for _, device := range devices {
		host.Must(os.MkdirAll(host.Path("block"), 0o755))
		host.Must(os.Symlink("/sys/devices/virtual/block/"+device, host.Path("block/"+device)))
	}
	return n
}

func (n *Node) mount(fsType, path string) {
	n.Host.Must(os.Mkdir(path, 0o755))
	n.Host.Must(unix.Mount(fsType, path, fsType, 0, ""))
	n.Host.T.Cleanup(func() {
		// Unmounting what a failed test has left would wait for devices that nobody serves.
		n.detachAll()
		n.Host.Must(unix.Unmount(path, unix.MNT_DETACH))
	})
}

func (n *Node) detachAll() {
	links, _ := os.ReadDir(n.Host.Path("links"))
	for _, link := range links {
		if link.Type() == os.ModeSymlink {
			n.Host.Try("rmr-nbd", "detach", "--force", link.Name())
			_ = os.Remove(n.Host.Path("links/" + link.Name()))
		}
	}
}

// hostName is that of the latest container, and of its cgroup.
func (n *Node) hostName() string { return fmt.Sprintf("%s-%d", filepath.Base(n.Host.Dir), n.starts) }

func (n *Node) cgroupFile(name string) string {
	return n.Host.Path(filepath.Join("cgroup", n.hostName(), name))
}

// Start runs the plugin under a new host name, and returns once it answers.
func (n *Node) Start() *Node {
	n.Host.T.Helper()
	n.starts++
	n.Host.Must(os.Mkdir(n.cgroupFile(""), 0o755))
	runtime := []string{"unshare", "--uts", "--mount", "--propagation", "unchanged", "sh", "-c", container, "container", n.Host.Dir, n.hostName()}
	plugin := []string{
		"rmr-csi", "node", "--endpoint", n.Endpoint, "--node-id", n.Name,
		"--state-dir", filepath.Join(n.Kubelet, "state"), "--tools-cgroup", n.Host.Path("cgroup/tools"),
	}
	n.Process = n.Host.Start(slices.Concat(runtime, plugin, n.cluster.flags, n.Flags)...)
	n.Await("serving the CSI")
	n.Host.Eventually("the plugin answers", func() bool {
		_, err := n.NodeGetInfo(context.Background(), new(spec.NodeGetInfoRequest))
		return err == nil
	})
	return n
}

// Kill kills every process of the plugin's container. Like the kubelet, it then waits until none is left.
func (n *Node) Kill() {
	n.Host.T.Helper()
	n.Host.Must(os.WriteFile(n.cgroupFile("cgroup.kill"), []byte("1"), 0))
	n.Wait()
	n.Host.Eventually("the plugin's container has ended", func() bool {
		events, err := os.ReadFile(n.cgroupFile("cgroup.events"))
		n.Host.Must(err)
		return strings.Contains(string(events), "populated 0")
	})
}

// Attachment is a volume that the controller has published to a node.
type Attachment struct {
	Volume
	Node *Node
	// Staging is the staging path. Its name is one that a shell, or the table of mounts, would mangle.
	Staging string

	nodeID         string
	publishContext map[string]string
}

// Attach has the controller publish the volume to the node.
func (n *Node) Attach(v Volume) Attachment {
	n.Host.T.Helper()
	info, err := n.NodeGetInfo(context.Background(), new(spec.NodeGetInfoRequest))
	n.Host.Must(err)
	answer, err := n.cluster.ControllerPublishVolume(context.Background(), &spec.ControllerPublishVolumeRequest{
		VolumeId: v.ID, NodeId: info.GetNodeId(), VolumeCapability: v.Capability, VolumeContext: v.context,
	})
	n.Host.Must(err)
	staging := filepath.Join(n.Kubelet, v.Name+" $(staged)")
	if err := os.Mkdir(staging, 0o750); !errors.Is(err, os.ErrExist) {
		n.Host.Must(err)
	}
	return Attachment{Volume: v, Node: n, Staging: staging, nodeID: info.GetNodeId(), publishContext: answer.GetPublishContext()}
}

// Detach has the controller unpublish the volume, and does not ask the node.
func (a Attachment) Detach() error {
	_, err := a.Node.cluster.ControllerUnpublishVolume(context.Background(), &spec.ControllerUnpublishVolumeRequest{VolumeId: a.ID, NodeId: a.nodeID})
	return err
}

// Stage calls NodeStageVolume.
func (a Attachment) Stage() error {
	_, err := a.Node.NodeStageVolume(context.Background(), &spec.NodeStageVolumeRequest{
		VolumeId: a.ID, StagingTargetPath: a.Staging, VolumeCapability: a.Capability, VolumeContext: a.context, PublishContext: a.publishContext,
	})
	return err
}

// Unstage calls NodeUnstageVolume.
func (a Attachment) Unstage() error {
	_, err := a.Node.NodeUnstageVolume(context.Background(), &spec.NodeUnstageVolumeRequest{VolumeId: a.ID, StagingTargetPath: a.Staging})
	return err
}

// Target is where a pod finds the volume.
func (a Attachment) Target(pod string) string {
	return filepath.Join(a.Node.Kubelet, a.Name+" in "+pod)
}

// Publish calls NodePublishVolume.
func (a Attachment) Publish(pod string, readOnly bool) error {
	_, err := a.Node.NodePublishVolume(context.Background(), &spec.NodePublishVolumeRequest{
		VolumeId: a.ID, StagingTargetPath: a.Staging, TargetPath: a.Target(pod), VolumeCapability: a.Capability, Readonly: readOnly,
		VolumeContext: a.context, PublishContext: a.publishContext,
	})
	return err
}

// Unpublish calls NodeUnpublishVolume.
func (a Attachment) Unpublish(pod string) error {
	_, err := a.Node.NodeUnpublishVolume(context.Background(), &spec.NodeUnpublishVolumeRequest{VolumeId: a.ID, TargetPath: a.Target(pod)})
	return err
}

// Expand calls NodeExpandVolume.
func (a Attachment) Expand(pod string, size int64) error {
	_, err := a.Node.NodeExpandVolume(context.Background(), &spec.NodeExpandVolumeRequest{
		VolumeId: a.ID, VolumePath: a.Target(pod), CapacityRange: &spec.CapacityRange{RequiredBytes: size},
	})
	return err
}
