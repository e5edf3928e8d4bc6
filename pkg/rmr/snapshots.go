package rmr

import (
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapshot"
)

// MaxSnapshots is the most that a pool has at once.
const MaxSnapshots = snapindex.MaxSnapshots

// The errors of snapshots.
var (
	// ErrNoSnapshot means that the pool has no such snapshot, or no longer has it.
	ErrNoSnapshot = snapshot.ErrMissing
	// ErrSnapshotExists means that the name is taken.
	ErrSnapshotExists = snapshot.ErrExists
)

// CheckSnapshotName has the rule of [CheckName].
func CheckSnapshotName(name string) error { return snapshot.CheckName(name) }

// SnapshotState says whether a snapshot can be relied on.
type SnapshotState string

// The states of a snapshot.
const (
	SnapshotReady SnapshotState = "ready"
	// SnapshotDamaged has a range that was overwritten when no member could read it. Reading that fails.
	SnapshotDamaged SnapshotState = "damaged"
	// SnapshotDoubtful is older than a recovery from a copy that was not complete, and may hold wrong data.
	SnapshotDoubtful SnapshotState = "doubtful"
)

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Size    int64     `json:"size"`
	// UsedBytes hold what was overwritten between it and the next snapshot. Older ones may share them.
	UsedBytes int64         `json:"used_bytes"`
	State     SnapshotState `json:"state"`
}

// CreateSnapshot takes a snapshot, while requests go on. It holds every write that was acknowledged before
// the call, and none that is submitted after it. If the call fails, the snapshot may exist all the same.
//
// The first snapshot enlarges the members' stores, thinly, and release 1 refuses the pool from then on.
func (p *Pool) CreateSnapshot(ctx context.Context, name string) error {
	return p.snapshots.Catalog.Take(ctx, name)
}

// Snapshots lists the snapshots, oldest first.
func (p *Pool) Snapshots(ctx context.Context) ([]SnapshotInfo, error) {
	listed, err := p.snapshots.Catalog.List(ctx)
	list := []SnapshotInfo{}
	for _, s := range listed {
		info := SnapshotInfo{Name: s.Name, Created: s.Created, Size: s.Size, UsedBytes: s.Used, State: SnapshotReady}
		switch {
		case s.Doubtful:
			info.State = SnapshotDoubtful
		case s.Damaged:
			info.State = SnapshotDamaged
		}
		list = append(list, info)
	}
	return list, err
}

// DeleteSnapshot deletes a snapshot, and gives back the space that no other needs.
func (p *Pool) DeleteSnapshot(ctx context.Context, name string) error {
	return p.snapshots.Catalog.Delete(ctx, name)
}

// Rollback makes the pool hold what a snapshot holds, and zeros where it has grown since. All snapshots
// stay. The caller must see to it that no client has the pool's data in a cache.
//
// A rollback that has begun finishes by itself, also after an error, and under the next gateway after a
// crash. Requests wait until then.
func (p *Pool) Rollback(ctx context.Context, name string) error {
	return p.snapshots.Rollback.To(ctx, name)
}

// AbandonRollback ends a rollback that cannot go on, and leaves the pool with a mixture of old and new
// data. It refuses while the rollback makes progress. All snapshots stay.
func (p *Pool) AbandonRollback(ctx context.Context) error { return p.snapshots.Rollback.Abandon(ctx) }

// SetSnapshotSpace sets the budget for the snapshots. With 0 it is the default: a quarter of the pool, or
// what the smallest device has left. It enlarges the stores, as the first snapshot does.
func (p *Pool) SetSnapshotSpace(ctx context.Context, bytes int64) error {
	if bytes < 0 || bytes > 1<<50 {
		return p.errorf("snapshot space %d: use a number of bytes, or 0 for the default", bytes)
	}
	return p.snapshots.Sizer.SetSpace(ctx, bytes)
}

// SnapshotPolicy says what gives way when a write needs a copy, and there is no room for it.
type SnapshotPolicy string

// The policies.
const (
	DropOldest SnapshotPolicy = "drop-oldest" // the default
	FailWrites SnapshotPolicy = "fail-writes" // with syscall.ENOSPC
)

// UnmarshalText refuses any other policy.
func (s *SnapshotPolicy) UnmarshalText(text []byte) error {
	policy := SnapshotPolicy(text)
	if policy != DropOldest && policy != FailWrites {
		return fmt.Errorf("%.40q is no policy for snapshots; use %s or %s", text, DropOldest, FailWrites)
	}
	*s = policy
	return nil
}

// SetSnapshotPolicy sets the policy. Choosing FailWrites enlarges the stores, as the first snapshot does.
func (p *Pool) SetSnapshotPolicy(ctx context.Context, policy SnapshotPolicy) error {
	if err := policy.UnmarshalText([]byte(policy)); err != nil {
		return p.errorf("%w", err)
	}
	return p.snapshots.Sizer.SetFailWrites(ctx, policy == FailWrites)
}
