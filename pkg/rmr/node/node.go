// Package node is the storage side of a pool: it keeps stores on disks, applies
// a gateway's writes to them, and resyncs them from other nodes. It knows
// nothing of NBD or verbs, nor of where disks come from.
//
// docs/replication.md gives the rules that it follows, and member.go is the place
// to start reading.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrNoStore means that a disk holds neither a store nor a label.
var ErrNoStore = store.ErrNoStore

// spareMemory bounds the buffers of gateways' spare connections.
const spareMemory = 1 << 30

// Storage is where a node gets disks for new stores. Its methods may block.
// It may also have a method that describes the disk which Provide would return, and one
// that describes all its space:
//
//	Room(pool string) (Room, error)
//	Space() (Space, error)
type Storage interface {
	// Provide returns a disk that reads as zeros. It must overwrite nothing.
	Provide(pool string) (Disk, error)
	// Discard says that the pool's store has been erased, and its disk closed.
	Discard(pool string) error
	// Explain says why a store that should be here is not attached, or returns nil.
	Explain(pool string) error
}

// Config describes a node. Only Endpoint and Listen are required.
type Config struct {
	Endpoint *rtrs.Endpoint
	Runtime  sched.Runtime
	Log      zerolog.Logger
	Listen   []rtrs.Addr
	// Without Storage, a store can be made only on an attached label.
	Storage Storage
	// Boot changes whenever the disks' caches may have been lost. The default is
	// the kernel's boot id.
	Boot [16]byte
	// Version and Zone are told to whoever lists the node. Nodes of one zone may fail together.
	Version, Zone string
	// MaxStores defaults to 256.
	MaxStores int
	// ChecksumMemory bounds the bytes that the checksums of all stores take in memory. The
	// default is 64 MiB, which covers 45 GiB of data.
	ChecksumMemory int64
	// NoChecksums gives new stores format 1, which release 1 can open.
	NoChecksums bool
	// OnCommand answers the commands that a gateway's user sends. It may block,
	// and has at most two at a time for a pool.
	OnCommand func(pool string, payload []byte) ([]byte, error)
}

// Node serves at most one store of each pool.
type Node struct {
	cfg      Config
	rt       sched.Runtime
	stores   *registry
	sessions *sessions
	sums     *sums.Cache
	server   *rtrs.Server
	relayed  atomic.Int64 // commands in the mailboxes of all members
}

// New returns a node that has no stores, and does not listen yet.
func New(cfg Config) (*Node, error) {
	if cfg.Endpoint == nil {
		return nil, errors.New("a node needs an endpoint")
	}
	if err := CheckZone(cfg.Zone); err != nil {
		return nil, err
	}
	if wire.ID(cfg.Boot).IsZero() {
		boot, err := kernelBootID()
		if err != nil {
			return nil, fmt.Errorf("cannot tell a reboot from a restart without the kernel's boot id; mount /proc: %w", err)
		}
		cfg.Boot = boot
	}
	cfg.MaxStores = cmp.Or(cfg.MaxStores, 256)
	rt := sched.OrSystem(cfg.Runtime)
	cache := sums.NewCache(rt, cmp.Or(cfg.ChecksumMemory, 64<<20))
	return &Node{cfg: cfg, rt: rt, stores: newRegistry(rt), sessions: newSessions(cfg.Endpoint, rt), sums: cache}, nil
}

func kernelBootID() (id wire.ID, err error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return id, err
	}
	digits := strings.NewReplacer("-", "", "\n", "").Replace(string(text))
	err = id.UnmarshalText([]byte(digits))
	return id, err
}

// Listen starts serving. Attach the stores first, or gateways find them missing.
func (n *Node) Listen() (err error) {
	n.server, err = n.cfg.Endpoint.Serve(rtrs.ServerConfig{
		Listen: n.cfg.Listen, Handler: n.serve, ReadOnlyHandler: n.serveReadOnly, Limits: rtrs.Limits{SpareMemory: spareMemory},
	})
	return err
}

// Server returns the transport's server, or nil before Listen.
func (n *Node) Server() *rtrs.Server { return n.server }

// PeerPaths describes the paths that the node has dialled to other nodes.
func (n *Node) PeerPaths() (paths []rtrs.PathStats) {
	for _, l := range n.sessions.links() {
		paths = append(paths, l.Stats()...)
	}
	return paths
}

// ResetStats zeroes the counters of all paths and stores, but for SyncedBytes.
func (n *Node) ResetStats() {
	if n.server != nil {
		n.server.ResetStats()
	}
	for _, l := range n.sessions.links() {
		l.ResetStats()
	}
	for _, m := range n.stores.all() {
		m.resetCounters()
	}
}

// Close stops every store in order, and closes the disks.
func (n *Node) Close() error {
	n.stores.close()
	if n.server != nil {
		n.server.Close()
	}
	errs, labels := n.stores.empty(func(m *member) error {
		if err := errors.Join(m.stop(), n.contain(m.disk.Close)); err != nil {
			return fmt.Errorf("pool %s: %w", m.meta.name, err)
		}
		return nil
	})
	for _, l := range labels {
		errs = append(errs, n.contain(l.disk.Close))
	}
	n.sessions.close()
	return errors.Join(errs...)
}
