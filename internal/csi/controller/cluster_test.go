package controller

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/rs/zerolog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	patience = 90 * time.Second
	mib      = 1 << 20
)

func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) != "" {
		runVictim()
	}
	dir, err := os.MkdirTemp("", "csi")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	os.Setenv("RMR_RUN_DIR", dir)
	m.Run()
}

// cluster has real storage nodes, and a controller.
type cluster struct {
	*testing.T
	*Controller
	storage []*storageNode
	admin   *gateway.Client // as a command's
}

// storageNode is a daemon behind a relay, which keeps its address while the daemon is stopped.
type storageNode struct {
	dir, zone string
	front     []rtrs.Addr
	daemon    atomic.Pointer[stord.Daemon] // nil while it is stopped
	dialled   atomic.Int64
	// passes, if set, is asked before each piece that is sent to the daemon. A connection that it refuses is closed.
	passes atomic.Pointer[func(connection int64) bool]
}

func newCluster(t *testing.T, zones ...string) *cluster {
	t.Parallel()
	// The stores are in memory, since the tests would otherwise spend their time on syncs.
	dir, err := os.MkdirTemp("/dev/shm", "rmr-csi")
	c := &cluster{T: t}
	c.must(err)
	t.Cleanup(func() { c.must(os.RemoveAll(dir)) })
	for i, zone := range zones {
		n := &storageNode{dir: filepath.Join(dir, fmt.Sprint(i)), zone: zone}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		n.front = pathsOf("tcp://" + listener.Addr().String())
		c.startNode(n)
		go n.accept(listener)
		t.Cleanup(func() {
			listener.Close()
			c.stopNode(n)
		})
		c.storage = append(c.storage, n)
	}
	c.admin, err = gateway.NewClient(gateway.ClientConfig{Log: zerolog.Nop()}, 1)
	c.must(err)
	t.Cleanup(c.admin.Close)
	t.Cleanup(func() { c.Close() })
	c.restart()
	return c
}

func (n *storageNode) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go n.relay(client, n.dialled.Add(1))
	}
}

func (n *storageNode) relay(client net.Conn, connection int64) {
	defer client.Close()
	daemon := n.daemon.Load()
	if daemon == nil {
		return
	}
	server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", daemon.Addrs()[0].Port))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		client.Close()
	}()
	piece := make([]byte, 64<<10)
	for {
		size, err := client.Read(piece)
		if passes := n.passes.Load(); err != nil || passes != nil && !(*passes)(connection) {
			return
		}
		if _, err := server.Write(piece[:size]); err != nil {
			return
		}
	}
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.Cleanup(cancel)
	return ctx
}

func (c *cluster) eventually(what string, done func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

// refused demands an error with a code, and a message that has a text.
func (c *cluster) refused(err error, code codes.Code, text string) {
	c.Helper()
	if s, _ := status.FromError(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		c.Fatalf("got %v, want %s and %q", err, code, text)
	}
}

func (c *cluster) addresses() (all [][]rtrs.Addr) {
	for _, n := range c.storage {
		all = append(all, n.front)
	}
	return all
}

// restart replaces the controller with one that remembers nothing.
func (c *cluster) restart() {
	if c.Controller != nil {
		c.Close()
	}
	var err error
	c.Controller, err = Start(Config{ClientConfig: gateway.ClientConfig{Log: zerolog.Nop()}, Nodes: c.addresses()})
	c.must(err)
	<-c.sweeper.done
}

func (c *cluster) startNode(n *storageNode) {
	daemon, err := stord.Start(stord.Config{Dir: n.dir, Zone: n.zone, Listen: pathsOf("tcp://127.0.0.1:0"), Log: zerolog.Nop()})
	c.must(err)
	n.daemon.Store(daemon)
}

func (c *cluster) stopNode(n *storageNode) {
	if daemon := n.daemon.Swap(nil); daemon != nil {
		c.must(daemon.Close())
	}
}

// setDown stops those nodes, starts the others, and waits until the controller knows.
func (c *cluster) setDown(down ...int) {
	for i, n := range c.storage {
		switch {
		case slices.Contains(down, i):
			c.stopNode(n)
		case n.daemon.Load() == nil:
			c.startNode(n)
		}
	}
	c.eventually("the controller has seen the nodes change", func() bool {
		nodes, err := c.finder.inventory(c.Context())
		return err == nil && len(downAmong(nodes)) == len(down)
	})
}

// stores lists the files of the nodes, as "NODE/POOL".
func (c *cluster) stores() (all []string) {
	for i, n := range c.storage {
		files, err := filepath.Glob(filepath.Join(n.dir, "*.rmr"))
		c.must(err)
		for _, file := range files {
			all = append(all, fmt.Sprint(i, "/", strings.TrimSuffix(filepath.Base(file), ".rmr")))
		}
	}
	return all
}

func (c *cluster) wantStores(want ...string) {
	c.Helper()
	slices.Sort(want)
	if got := c.stores(); !slices.Equal(got, want) {
		c.Fatalf("the nodes have the stores %q, want %q", got, want)
	}
}

func (c *cluster) status(pool string) rmr.Status {
	c.Helper()
	s, err := c.admin.Survey(c.ctx(), pool, c.addresses())
	c.must(err)
	return s
}

func block(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
	}
}

func mount(fsType string, mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: fsType}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
	}
}

const (
	alone  = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	shared = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

// claim asks for a block volume. Its parameters have the form KEY=VALUE.
func claim(name string, bytes int64, parameters ...string) *spec.CreateVolumeRequest {
	r := &spec.CreateVolumeRequest{
		Name: name, CapacityRange: &spec.CapacityRange{RequiredBytes: bytes},
		VolumeCapabilities: []*spec.VolumeCapability{block(alone)}, Parameters: map[string]string{},
	}
	for _, p := range parameters {
		key, value, _ := strings.Cut(p, "=")
		r.Parameters[key] = value
	}
	return r
}

// copyOf is claim with a source, which is the id of a volume or a snapshot.
func copyOf(source, name string, bytes int64, parameters ...string) *spec.CreateVolumeRequest {
	r := claim(name, bytes, parameters...)
	r.VolumeContentSource = contentSource(source)
	return r
}

func (c *cluster) tryCreate(r *spec.CreateVolumeRequest) error {
	_, err := c.CreateVolume(c.ctx(), r)
	return err
}

func (c *cluster) mustCreate(r *spec.CreateVolumeRequest) (id string) {
	c.Helper()
	answer, err := c.CreateVolume(c.ctx(), r)
	c.must(err)
	return answer.GetVolume().GetVolumeId()
}

func (c *cluster) tryDelete(id string) error {
	_, err := c.DeleteVolume(c.ctx(), &spec.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (c *cluster) tryPublish(id, host string, mode spec.VolumeCapability_AccessMode_Mode) error {
	_, err := c.ControllerPublishVolume(c.ctx(), &spec.ControllerPublishVolumeRequest{VolumeId: id, NodeId: csi.NodeID(host), VolumeCapability: block(mode)})
	return err
}

func (c *cluster) tryUnpublish(id, host string) error {
	_, err := c.ControllerUnpublishVolume(c.ctx(), &spec.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: csi.NodeID(host)})
	return err
}

func (c *cluster) trySnapshot(id, name string) (snapshotID string, err error) {
	answer, err := c.CreateSnapshot(c.ctx(), &spec.CreateSnapshotRequest{SourceVolumeId: id, Name: name})
	return answer.GetSnapshot().GetSnapshotId(), err
}

func (c *cluster) mustSnapshot(id, name string) string {
	c.Helper()
	snapshotID, err := c.trySnapshot(id, name)
	c.must(err)
	return snapshotID
}

func (c *cluster) tryDeleteSnapshot(id string) error {
	_, err := c.DeleteSnapshot(c.ctx(), &spec.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

// volumeIDs is what ListVolumes says.
func (c *cluster) volumeIDs() (ids []string) {
	c.Helper()
	answer, err := c.ListVolumes(c.ctx(), &spec.ListVolumesRequest{})
	c.must(err)
	for _, e := range answer.GetEntries() {
		ids = append(ids, e.GetVolume().GetVolumeId())
	}
	return ids
}

// snapshotsIn lists all that a pool has, whether the driver shows them or not.
func (c *cluster) snapshotsIn(volumeID string) (names []string) {
	c.Helper()
	c.hold(volumeID, func(h *holder) error {
		all, err := h.snapshots(c.ctx())
		for _, s := range all {
			names = append(names, s.Name)
		}
		return err
	})
	return names
}

func (c *cluster) hold(volumeID string, f func(*holder) error) {
	c.Helper()
	id, err := csi.ParseVolumeID(volumeID)
	c.must(err)
	v, err := c.finder.find(c.ctx(), id)
	c.must(err)
	c.must(c.withHolder(c.ctx(), v, f))
}

// user is a host that has staged a volume. Its gateway has a socket, where a node plugin's has a device.
type user struct {
	*cluster
	disk *nbdclient.Conn
	stop func()
}

var serial atomic.Int64

// stage fails as the host's gateway does.
func (c *cluster) stage(volumeID, host string, isShared bool) (*user, error) {
	id, err := csi.ParseVolumeID(volumeID)
	c.must(err)
	socket := listen.Addr{Network: "unix", Address: filepath.Join(os.Getenv("RMR_RUN_DIR"), fmt.Sprint(serial.Add(1), ".sock"))}
	g, err := gateway.Start(c.ctx(), gateway.Config{ClientConfig: gateway.ClientConfig{Log: zerolog.Nop()}, Pools: []gateway.PoolConfig{{
		Name: id.Pool, Members: c.addresses(), Listen: []listen.Addr{socket}, Assignee: host, Migratable: isShared,
	}}})
	c.must(err)
	u := &user{cluster: c}
	u.stop = sync.OnceFunc(func() {
		if u.disk != nil {
			u.disk.Close()
		}
		_ = g.Close() // It may have been fenced.
	})
	c.Cleanup(u.stop)
	if _, err := g.Await(c.ctx(), id.Pool); err != nil {
		return nil, err
	}
	conn, err := net.Dial("unix", socket.Address)
	c.must(err)
	u.disk, err = nbdclient.Connect(c.ctx(), conn, nbdclient.Options{Export: id.Pool})
	return u, err
}

// use publishes a volume and stages it.
func (c *cluster) use(volumeID, host string) *user {
	c.Helper()
	c.must(c.tryPublish(volumeID, host, alone))
	u, err := c.stage(volumeID, host, false)
	c.must(err)
	return u
}

func (u *user) write(text string) error {
	if _, err := u.disk.WriteAt(blockOf(text), 0); err != nil {
		return err
	}
	return u.disk.Flush()
}

func (u *user) wantData(text string) {
	u.Helper()
	got := blockOf("")
	_, err := u.disk.ReadAt(got, 0)
	u.must(err)
	if !bytes.Equal(got, blockOf(text)) {
		u.Fatalf("the volume holds %q, want %q", bytes.TrimRight(got, "\x00"), text)
	}
}

func blockOf(text string) []byte { return append([]byte(text), make([]byte, 4096-len(text))...) }

// briefly uses a volume, and leaves it unpublished.
func (c *cluster) briefly(volumeID string, f func(*user)) {
	c.Helper()
	u := c.use(volumeID, "visitor")
	f(u)
	u.stop()
	c.must(c.tryUnpublish(volumeID, "visitor"))
}

func (c *cluster) fill(volumeID, text string) {
	c.Helper()
	c.briefly(volumeID, func(u *user) { c.must(u.write(text)) })
}

func (c *cluster) wantVolumeData(volumeID, text string) {
	c.Helper()
	c.briefly(volumeID, func(u *user) { u.wantData(text) })
}
