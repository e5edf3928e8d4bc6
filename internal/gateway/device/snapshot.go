package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// snapshotPrefix does not start with a pool's prefix, so nothing that looks for a pool's device finds a snapshot's.
const snapshotPrefix = "rmr-snapshot:"

// SnapshotID tells a snapshot from every other, also from an earlier one of its name.
type SnapshotID struct {
	Pool    string
	PoolID  rmr.ID
	Name    string
	Created time.Time
}

func (id SnapshotID) fullName() string { return id.Pool + "@" + id.Name }

// Identifier is what /sys/block/nbdX/backend holds for the snapshot's device.
// Later versions and udev rules read it, so its form is fixed.
func (id SnapshotID) Identifier() string {
	return fmt.Sprintf("%s%s:%s:%d", snapshotPrefix, id.fullName(), id.PoolID, id.Created.UnixNano())
}

// LinkPath is the stable name of the snapshot's device.
func (id SnapshotID) LinkPath() string { return LinkPath(id.fullName()) }

// Snapshot is the read-only kernel device of a snapshot. Its gateway may be gone, and so may the snapshot.
type Snapshot struct {
	nbd.KernelDevice
	SnapshotID
}

func identifySnapshot(k nbd.KernelDevice) (Snapshot, bool) {
	rest, ours := strings.CutPrefix(k.ID, snapshotPrefix)
	fields := strings.Split(rest, ":")
	if !ours || len(fields) != 3 {
		return Snapshot{}, false
	}
	pool, name, _ := strings.Cut(fields[0], "@")
	var poolID rmr.ID
	idErr := poolID.UnmarshalText([]byte(fields[1]))
	nanoseconds, timeErr := strconv.ParseInt(fields[2], 10, 64)
	if err := errors.Join(rmr.CheckName(pool), rmr.CheckSnapshotName(name), idErr, timeErr); err != nil {
		return Snapshot{}, false
	}
	return Snapshot{k, SnapshotID{Pool: pool, PoolID: poolID, Name: name, Created: time.Unix(0, nanoseconds)}}, true
}

// Snapshots returns the devices of the snapshots of all pools of that name.
func Snapshots(pool string) ([]Snapshot, error) { return snapshotsWithPrefix(pool + "@") }

// FindSnapshot returns the device that is attached under a snapshot's name, or nil.
func FindSnapshot(pool, name string) (*Snapshot, error) {
	found, err := snapshotsWithPrefix(pool + "@" + name + ":")
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

func snapshotsWithPrefix(prefix string) ([]Snapshot, error) {
	all, err := nbd.FindDevices(snapshotPrefix + prefix)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil // Without sysfs nothing can have been attached.
	}
	var found []Snapshot
	for _, k := range all {
		if s, ok := identifySnapshot(k); ok {
			found = append(found, s)
		}
	}
	return found, err
}

// Is reports whether the device was attached for that very snapshot.
func (s Snapshot) Is(id SnapshotID) bool { return s.ID == id.Identifier() }

// DetachCommand is the command line that removes the device.
func (s Snapshot) DetachCommand() string { return "rmr-nbd snapshot detach " + s.Pool + " " + s.Name }

func (s Snapshot) link() link { return link{s.fullName(), s.KernelDevice} }

// Link points [SnapshotID.LinkPath] at the device.
func (s Snapshot) Link() error { return s.link().create() }

// Unlink removes the link, unless it names another device by now.
func (s Snapshot) Unlink() { s.link().remove() }

// Detach is [nbd.Detach], and removes the link as well.
func (s Snapshot) Detach(ctx context.Context, force bool) error { return s.link().detach(ctx, force) }
