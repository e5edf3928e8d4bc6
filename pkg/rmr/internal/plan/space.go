package plan

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Remedy says what to do about a write that some members took, and others refused
// for lack of space. Until it is done the copies differ, so the write cannot end.
type Remedy struct {
	// Drop holds the members to drop. If the pool cannot do without them, it assembles again.
	Drop wire.Set
	// Otherwise the write is undone with the bytes of one of these, and fails.
	UndoFrom wire.Set
}

// ForLackOfSpace picks the remedy. It prefers one with which the write succeeds, and
// then one that does not stop the pool. wasSyncing holds the members that were syncing when
// the write was sent, some of which may be complete by now.
func ForLackOfSpace(v *wire.View, took, refused, wasSyncing wire.Set) Remedy {
	unchanged := v.Active &^ took
	syncing := refused &^ v.Complete
	switch {
	case CanDrop(v, refused):
		return Remedy{Drop: refused}
	case syncing != 0 && CanDrop(v, syncing):
		return Remedy{Drop: syncing}
	case unchanged&^v.Complete == 0 && (unchanged&wasSyncing == 0 || knockout.Off(knockout.UndoNeedsUnchanged)):
		// A member that refused the write while it was syncing may have fetched it from a peer, or may yet.
		return Remedy{UndoFrom: unchanged}
	}
	return Remedy{Drop: refused}
}

// AskFirst returns the members that get a write before the rest do, or none. These
// are the syncing members that are known to be full and cannot be dropped: if they
// refused a write that others had taken, only an assembly could mend that.
func AskFirst(v *wire.View, full wire.Set) wire.Set {
	syncing := full & v.Active &^ v.Complete
	if syncing == 0 || CanDrop(v, syncing) {
		return 0
	}
	return syncing
}
