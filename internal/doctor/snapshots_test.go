package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestJudgeSnapshots(t *testing.T) {
	now := time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)
	with := func(s rmr.SnapshotStatus) rmr.Status { return rmr.Status{SnapshotSpace: 1, Snapshots: &s} }
	for name, c := range map[string]struct {
		status rmr.Status
		want   []Level
	}{
		"never had one":     {rmr.Status{Size: 1}, nil},
		"no gateway":        {rmr.Status{SnapshotSpace: 1}, []Level{Note}},
		"a damaged index":   {rmr.Status{SnapshotSpace: 1, SnapshotIndexDamaged: true}, []Level{Problem}},
		"room to spare":     {with(rmr.SnapshotStatus{Fullness: 0.79}), []Level{OK}},
		"nearly full":       {with(rmr.SnapshotStatus{Fullness: 0.8}), []Level{OK, Warning}},
		"a recent drop":     {with(rmr.SnapshotStatus{Dropped: 1, LastDropped: now.AddDate(0, 0, -6)}), []Level{OK, Warning}},
		"an old drop":       {with(rmr.SnapshotStatus{Dropped: 1, LastDropped: now.AddDate(0, 0, -8)}), []Level{OK}},
		"being rolled back": {with(rmr.SnapshotStatus{RollingBackTo: "one"}), []Level{OK, Warning}},
		"a stuck rollback":  {with(rmr.SnapshotStatus{RollingBackTo: "one", RollbackStuck: true}), []Level{OK, Problem}},
	} {
		var got []Level
		for _, f := range (Pool{Name: "vol"}).judgeSnapshots(c.status, now) {
			got = append(got, f.Level)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestABadBlockInTheSnapshotSpaceNeedsNoBackup(t *testing.T) {
	f := (Pool{Name: "vol"}).judgeChecksums(rmr.Status{Size: 4096, Checksums: true, BadOffsets: []int64{4096}})[1]
	if !strings.HasSuffix(f.Text, "offset 4096 (in the snapshot space)") || f.Cure != SnapshotSpaceCure {
		t.Errorf("got %+v", f)
	}
}
