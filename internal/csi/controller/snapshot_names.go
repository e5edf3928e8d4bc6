package controller

import (
	"maps"
	"sync"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// snapshotNames remembers which volume has a snapshot of each name, since CSI wants a
// name refused that another volume has, and asking them all would hold every pool. The
// sweeper reads each pool once. If a name is missed, two snapshots share it and no
// harm is done, since their ids differ. Its zero value is ready.
type snapshotNames struct {
	mu     sync.Mutex
	owners map[string]csi.VolumeID
	read   map[csi.VolumeID]bool // the volumes that the sweeper need not look at again
}

// change runs f under the lock.
func (n *snapshotNames) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.owners == nil {
		n.owners = map[string]csi.VolumeID{}
		n.read = map[csi.VolumeID]bool{}
	}
	f()
}

func (n *snapshotNames) owner(name string) (v csi.VolumeID, isTaken bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	v, isTaken = n.owners[name]
	return v, isTaken
}

func (n *snapshotNames) add(id csi.SnapshotID) { n.change(func() { n.owners[id.Name] = id.Volume }) }

func (n *snapshotNames) remove(id csi.SnapshotID) {
	n.change(func() {
		if n.owners[id.Name] == id.Volume {
			delete(n.owners, id.Name)
		}
	})
}

func (n *snapshotNames) forgetVolume(v csi.VolumeID) {
	n.change(func() {
		maps.DeleteFunc(n.owners, func(_ string, owner csi.VolumeID) bool { return owner == v })
		delete(n.read, v)
	})
}

func (n *snapshotNames) isRead(v csi.VolumeID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.read[v]
}

func (n *snapshotNames) markRead(v csi.VolumeID) { n.change(func() { n.read[v] = true }) }

// markUnread has the sweeper read a volume's snapshots again.
func (n *snapshotNames) markUnread(v csi.VolumeID) { n.change(func() { delete(n.read, v) }) }
