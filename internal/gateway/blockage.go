package gateway

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// blockable is an [nbd.Export].
type blockable interface{ SetBlocked(bool) }

// blockage tells a pool's export when the pool waits for members. Its requests would otherwise
// keep the memory that the other pools of that NBD server need, and all devices share one server.
type blockage struct {
	mu      sync.Mutex
	export  blockable // nil until there is one
	blocked bool
}

// follow overlooks a wait for the snapshots, since rmr does not tell when that is over.
func (b *blockage) follow(s rmr.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocked = s.State == rmr.Waiting && !s.SnapshotIndexDamaged && !Status{Status: s}.rollbackIsStuck()
	if b.export != nil {
		b.export.SetBlocked(b.blocked)
	}
}

func (b *blockage) setExport(export blockable) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.export = export
	export.SetBlocked(b.blocked)
}
