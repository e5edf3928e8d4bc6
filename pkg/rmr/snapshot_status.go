package rmr

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapshot"
)

const (
	// nearlyFull is the fullness from which the status warns.
	nearlyFull = 0.8
	// dropWarningTime is for how long it warns of a snapshot that was dropped.
	dropWarningTime = 7 * 24 * time.Hour
)

// SnapshotStatus is how a pool's snapshots stand.
type SnapshotStatus struct {
	Count     int   `json:"count"`
	UsedBytes int64 `json:"used_bytes"`
	// Fullness runs from 0 to 1. It is the share of the space that is used or, if that is fuller, of the index.
	Fullness float64 `json:"fullness"`
	// Dropped counts the times that the pool has given up snapshots in order to go on.
	Dropped uint64 `json:"dropped"`
	// LastDropped is when it last did so.
	LastDropped time.Time `json:"last_dropped,omitzero"`
	// RollingBackTo names a snapshot while all requests wait for a rollback.
	RollingBackTo string `json:"rolling_back_to,omitempty"`
	// RollbackStuck says that the pool has its members, and waits only because the rollback cannot go on.
	RollbackStuck bool `json:"rollback_stuck,omitempty"`
}

// NearlyFull reports whether the space is so full that the status warns.
func (s SnapshotStatus) NearlyFull() bool { return s.Fullness >= nearlyFull }

// DroppedRecently reports whether the status still warns of a snapshot that was dropped.
func (s SnapshotStatus) DroppedRecently(now time.Time) bool {
	return s.Dropped > 0 && now.Sub(s.LastDropped) < dropWarningTime
}

// addSnapshots adds what only the pool's gateway knows.
func (s *Status) addSnapshots(summary snapshot.Summary, now time.Time) {
	stuck := summary.Trouble != nil && (s.State == Healthy || s.State == Degraded)
	if stuck {
		s.State = Waiting
		s.Reason = summary.Trouble.Error()
		s.SnapshotIndexDamaged = !summary.Known
	}
	if !summary.Known {
		return
	}
	ledger := &summary.Ledger
	s.Snapshots = &SnapshotStatus{
		Count: summary.Count, UsedBytes: summary.Used, Fullness: summary.Fullness, Dropped: ledger.Dropped,
		RollingBackTo: summary.RollingBackTo, RollbackStuck: stuck,
	}
	if ledger.Dropped > 0 {
		s.Snapshots.LastDropped = ledger.DroppedAt
	}
	if s.Snapshots.DroppedRecently(now) {
		warning := fmt.Sprintf("%s (%s)", ledger.LastDrop, ledger.DroppedAt.Format(time.RFC3339))
		if ledger.Dropped > 1 {
			warning += fmt.Sprintf("; %d have been dropped in all", ledger.Dropped)
		}
		s.Warnings = append(s.Warnings, warning)
	}
	if s.Snapshots.NearlyFull() {
		outcome := "the oldest snapshot is dropped"
		if s.SnapshotFull == FailWrites {
			outcome = "writes fail"
		}
		s.Warnings = append(s.Warnings, fmt.Sprintf("the snapshot space is %d%% full, and when it runs out %s; "+
			"enlarge the space, or delete a snapshot", int(100*summary.Fullness), outcome))
	}
}
