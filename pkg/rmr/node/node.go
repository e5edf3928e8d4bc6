// Package node is the storage side of a pool: it keeps stores on disks, applies
// a gateway's writes to them, and resyncs them from other nodes. It knows
// nothing of NBD or verbs, nor of where disks come from.
//
// docs/replication.md gives the rules that it follows.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrNoStore means that a disk holds neither a store nor a label.
var ErrNoStore = store.ErrNoStore

// Storage is where a node gets disks for new stores. Its methods may block.
// It may also have a method that describes the disk which Provide would return:
//
//	Room(pool string) (Room, error)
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
	// MaxStores defaults to 256.
	MaxStores int
	// OnCommand answers the commands that a gateway's user sends. It may block,
	// and has at most two at a time for a pool.
	OnCommand func(pool string, payload []byte) ([]byte, error)
}

// Node serves at most one store of each pool.
type Node struct {
	cfg    Config
	rt     sched.Runtime
	peers  link.Dialer
	server *rtrs.Server
	// members is replaced, never changed, so that the data path needs no lock.
	members atomic.Pointer[[]*member]

	mon        sched.Monitor
	labels     []label
	claimed    []string        // pools whose stores are being attached, made or removed
	unrecorded map[string]bool // pools whose disks failed a flush while being attached
	tasks      int
	closed     bool
}

// label is a disk that is set aside for a pool.
type label struct {
	pool string
	disk Disk
}

// New returns a node that has no stores, and does not listen yet.
func New(cfg Config) (*Node, error) {
	if cfg.Endpoint == nil {
		return nil, errors.New("a node needs an endpoint")
	}
	if wire.ID(cfg.Boot).IsZero() {
		text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
		if err == nil {
			err = (*wire.ID)(&cfg.Boot).UnmarshalText([]byte(strings.NewReplacer("-", "", "\n", "").Replace(string(text))))
		}
		if err != nil {
			return nil, fmt.Errorf("cannot tell a reboot from a restart without the kernel's boot id; mount /proc: %w", err)
		}
	}
	cfg.MaxStores = cmp.Or(cfg.MaxStores, 256)
	n := &Node{cfg: cfg, rt: sched.OrSystem(cfg.Runtime), unrecorded: map[string]bool{}}
	n.peers = link.Dialer{Endpoint: cfg.Endpoint, Runtime: n.rt, Linger: 10 * time.Second}
	n.members.Store(new([]*member))
	n.mon.Init(n.rt)
	return n, nil
}

// Listen starts serving. Attach the stores first, or gateways find them missing.
func (n *Node) Listen() (err error) {
	n.server, err = n.cfg.Endpoint.Serve(rtrs.ServerConfig{Listen: n.cfg.Listen, Handler: n.serve})
	return err
}

// Server returns the transport's server, or nil before Listen.
func (n *Node) Server() *rtrs.Server { return n.server }

// PeerPaths describes the paths that the node has dialled to other nodes.
func (n *Node) PeerPaths() (paths []rtrs.PathStats) {
	for _, l := range n.peers.Links() {
		paths = append(paths, l.Stats()...)
	}
	return paths
}

// ResetStats zeroes the counters of all paths and stores, but for SyncedBytes.
func (n *Node) ResetStats() {
	if n.server != nil {
		n.server.ResetStats()
	}
	for _, l := range n.peers.Links() {
		l.ResetStats()
	}
	for _, m := range *n.members.Load() {
		m.Lock()
		m.counters = Counters{}
		m.Unlock()
	}
}

// Close stops every store in order, and closes the disks.
func (n *Node) Close() error {
	n.mon.Lock()
	n.closed = true
	n.mon.Unlock()
	if n.server != nil {
		n.server.Close()
	}
	n.mon.Lock()
	n.mon.Until(func() bool { return len(n.claimed) == 0 })
	var errs []error
	// Side by side, so that a stuck disk costs only its own store the orderly stop.
	for _, m := range *n.members.Swap(new([]*member)) {
		n.spawn(func() {
			err := errors.Join(m.stop(), m.disk.Close())
			n.mon.Lock()
			defer n.mon.Unlock()
			if err != nil {
				errs = append(errs, fmt.Errorf("pool %s: %w", m.name, err))
			}
		})
	}
	n.mon.Until(func() bool { return n.tasks == 0 })
	labels := n.labels
	n.labels = nil
	n.mon.Unlock()
	for _, l := range labels {
		errs = append(errs, l.disk.Close())
	}
	n.peers.Close()
	return errors.Join(errs...)
}

// spawn runs f, and has Close wait for it. The caller holds the lock.
func (n *Node) spawn(f func()) {
	n.tasks++
	n.rt.Go(func() {
		f()
		n.mon.Lock()
		defer n.mon.Unlock()
		n.tasks--
		n.mon.Broadcast()
	})
}

func (n *Node) byStore(id wire.ID) *member {
	for _, m := range *n.members.Load() {
		if m.id == id {
			return m
		}
	}
	return nil
}

func (n *Node) byName(pool string) *member {
	members := *n.members.Load()
	if i := slices.IndexFunc(members, func(m *member) bool { return m.name == pool }); i >= 0 {
		return members[i]
	}
	return nil
}
