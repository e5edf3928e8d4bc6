package doctor

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// judgeSnapshots has no finding for a pool that has never had a snapshot.
func (p Pool) judgeSnapshots(s rmr.Status, now time.Time) []Finding {
	subject := p.subject("snapshots")
	switch {
	case s.SnapshotSpace == 0:
		return nil
	case s.SnapshotIndexDamaged:
		cure := "to give up all snapshots and go on, run `rmr-nbd set " + p.Name + " --snapshot-full " + string(rmr.DropOldest) + p.Flags + "`"
		return []Finding{lack(true, subject, "their index is damaged, and all I/O waits", cure)}
	case s.Snapshots == nil:
		return []Finding{lack(false, subject, "not checked, since only a gateway that serves the pool knows their state", "run doctor on the host of that gateway")}
	}

	findings := []Finding{fine(subject, SnapshotUse(s))}
	warn := func(text, cure string) { findings = append(findings, Finding{Warning, subject, text, cure}) }
	status := "`rmr-nbd status " + p.Name + p.Flags + "`"
	if s.Snapshots.NearlyFull() {
		warn(fmt.Sprintf("their space is %d%% full", int(100*s.Snapshots.Fullness)),
			"enlarge it with `rmr-nbd set "+p.Name+" --snapshot-space SIZE"+p.Flags+"`, or delete a snapshot")
	}
	if s.Snapshots.DroppedRecently(now) {
		warn("the pool dropped a snapshot at "+s.Snapshots.LastDropped.Format(time.RFC3339),
			status+" says which, and why; an incremental backup that needed it must start over")
	}
	switch {
	case s.Snapshots.RollbackStuck:
		findings = append(findings, lack(true, subject, "the rollback to "+s.Snapshots.RollingBackTo+" is stuck, and all I/O waits",
			"remove the cause that "+status+" gives; failing that, `rmr-nbd snapshot abandon "+p.Name+p.Flags+"` leaves a mixture of old and new data"))
	case s.Snapshots.RollingBackTo != "":
		warn("all I/O waits for the rollback to "+s.Snapshots.RollingBackTo, "wait until it has finished")
	}
	return findings
}

// SnapshotUse says how much of their space a pool's snapshots use, and what happens when that is full.
func SnapshotUse(s rmr.Status) string {
	space := fmt.Sprintf("%s; when that is full, %s", size.Format(s.SnapshotSpace), s.SnapshotFull)
	if s.Snapshots == nil {
		return "may use " + space
	}
	return fmt.Sprintf("%d, using %s of %s", s.Snapshots.Count, size.Format(s.Snapshots.UsedBytes), space)
}
