package gateway

import (
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// blockable is an [nbd.Export].
type blockable interface{ SetBlocked(bool) }

// blockage tells the exports of a pool and its snapshots when the pool waits for members. Their requests would otherwise
// keep the memory that the other pools of that NBD server need, and all devices share one server.
type blockage struct {
	mu      sync.Mutex
	exports []blockable
	blocked bool
}

// follow overlooks a wait for the snapshots, since rmr does not tell when that is over.
func (b *blockage) follow(s rmr.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocked = s.State == rmr.Waiting && !s.SnapshotIndexDamaged && !Status{Status: s}.rollbackIsStuck()
	for _, export := range b.exports {
		export.SetBlocked(b.blocked)
	}
}

func (b *blockage) add(export blockable) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exports = append(b.exports, export)
	export.SetBlocked(b.blocked)
}

func (b *blockage) forget(export blockable) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exports = slices.DeleteFunc(b.exports, func(other blockable) bool { return other == export })
}
