// Package csirig runs the Kubernetes driver without Kubernetes, for tests and benchmarks in the guest.
// It makes the calls that the sidecars and the kubelet would, and knows the driver only by those and its flags.
package csirig

import (
	"context"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// Cluster is a controller, and the storage nodes that it has.
type Cluster struct {
	spec.ControllerClient
	Host     *rig.Rig
	Endpoint string
	Stords   []*rig.Stord
	flags    []string
}

// NewCluster starts a controller. It and every node plugin get the flags, such as a key.
func NewCluster(host *rig.Rig, stords []*rig.Stord, flags ...string) *Cluster {
	host.T.Helper()
	c := &Cluster{Host: host, Endpoint: "unix://" + host.Path("controller.sock"), Stords: stords, flags: flags}
	pod := host.WithEnv("RMR_RUN_DIR=" + host.Path("controller")) // so that it finds no plugin's control socket
	controller := pod.Start(slices.Concat([]string{"rmr-csi", "controller", "--endpoint", c.Endpoint}, rig.MemberFlags(stords...), flags)...)
	controller.Await("serving the CSI")
	c.ControllerClient = spec.NewControllerClient(Dial(host, c.Endpoint))
	return c
}

// Dial returns a connection whose calls wait for a server that restarts, and end after [rig.Patience].
func Dial(host *rig.Rig, endpoint string) *grpc.ClientConn {
	host.T.Helper()
	bound := func(ctx context.Context, method string, request, answer any, conn *grpc.ClientConn, call grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, rig.Patience)
		defer cancel()
		return call(ctx, method, request, answer, conn, grpc.WaitForReady(true))
	}
	const pause = 100 * time.Millisecond
	redial := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pause, Multiplier: 1, MaxDelay: pause}, MinConnectTimeout: rig.Patience}
	conn, err := grpc.NewClient(endpoint,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(bound), grpc.WithConnectParams(redial))
	host.Must(err)
	host.T.Cleanup(func() { conn.Close() })
	return conn
}

// FileSystem is the capability of a ReadWriteOnce claim.
func FileSystem(fsType string, options ...string) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: fsType, MountFlags: options}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
	}
}

// Block is the capability of a raw block volume.
func Block(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Block{Block: new(spec.VolumeCapability_BlockVolume)},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
	}
}

// Volume is one that the controller has created.
type Volume struct {
	Name, ID   string
	Capability *spec.VolumeCapability
	context    map[string]string
}

// As returns the same volume, to be used in another way.
func (v Volume) As(capability *spec.VolumeCapability) Volume {
	v.Capability = capability
	return v
}

// Create makes an empty volume.
func (c *Cluster) Create(name string, size int64, capability *spec.VolumeCapability) Volume {
	c.Host.T.Helper()
	return c.create(name, size, capability, nil)
}

// Clone makes a volume with the data of another.
func (c *Cluster) Clone(origin Volume, name string, size int64) Volume {
	c.Host.T.Helper()
	snapshot, err := c.CreateSnapshot(context.Background(), &spec.CreateSnapshotRequest{Name: name, SourceVolumeId: origin.ID})
	c.Host.Must(err)
	source := &spec.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshot().GetSnapshotId()}
	return c.create(name, size, origin.Capability, &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: source}})
}

func (c *Cluster) create(name string, size int64, capability *spec.VolumeCapability, source *spec.VolumeContentSource) Volume {
	c.Host.T.Helper()
	answer, err := c.CreateVolume(context.Background(), &spec.CreateVolumeRequest{
		Name: name, CapacityRange: &spec.CapacityRange{RequiredBytes: size},
		VolumeCapabilities: []*spec.VolumeCapability{capability}, VolumeContentSource: source,
	})
	c.Host.Must(err)
	return Volume{Name: name, ID: answer.GetVolume().GetVolumeId(), Capability: capability, context: answer.GetVolume().GetVolumeContext()}
}

// Grow expands the volume's pool, and tells no node.
func (c *Cluster) Grow(v Volume, size int64) {
	c.Host.T.Helper()
	_, err := c.ControllerExpandVolume(context.Background(), &spec.ControllerExpandVolumeRequest{
		VolumeId: v.ID, CapacityRange: &spec.CapacityRange{RequiredBytes: size},
	})
	c.Host.Must(err)
}
