package main

import (
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Whatever a series takes for its own, it deletes sooner or later.
func TestASeriesKnowsOnlyItsOwnSnapshots(t *testing.T) {
	own := []string{"a.auto-20300102T030405Z", "a.auto-20200102T030405Z"} // The clock was set back.
	others := []string{
		"a", "a.auto-", "a.auto-mine", "a.auto-20301302T030405Z", "a.auto-20300102T030405.5Z", "a.auto-20300102T030405Z-kept",
		"ab.auto-20300102T030405Z", "a.auto-b.auto-20300102T030405Z",
	}
	var all []rmr.SnapshotInfo
	for _, name := range slices.Concat(own, others) {
		all = append(all, rmr.SnapshotInfo{Name: name})
	}
	if got := series("a").names(all); !slices.Equal(got, own) {
		t.Errorf("got %v, want %v", got, own)
	}
}
