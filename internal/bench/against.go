package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// A change in the machine's speed lasts for seconds, so many short rounds tell
// two builds apart better than a few long ones. An even number lets each build go first as often.
const (
	againstRounds = 10
	againstTime   = time.Second
)

// leastShare is how much of the older build's IOPS a row should keep.
const leastShare = 0.95

// olderCommands returns the folder with the commands of an older build, which is
// named by that folder or by its revision.
func (b *bench) olderCommands(name string) string {
	bin, err := filepath.Abs(name)
	if err != nil {
		b.Fatalf("%v", err)
	}
	if _, err := os.Stat(filepath.Join(bin, "rmr-nbd")); err == nil {
		return bin
	}
	bin, err = rig.BuildRevision(os.Getenv("RMR_REPOSITORY"), name) // set by scripts/bench
	if err != nil {
		b.Fatalf("%v", err)
	}
	return bin
}

func against(b *bench) {
	revision := cmp.Or(b.against, rig.Release1)
	bin := b.olderCommands(revision)
	fmt.Printf("\nThe older build is %s.\n", revision)
	rows := b.chosen(sixRows...)
	compareBuilds := func(title string, s setup) {
		ours := b.newPool("this build", b.host(b.tmpfs), s).fill()
		older := b.olderPool(bin, b.tmpfs, s)
		b.compare(rows, ours, older).printChange(title, rows, ours, older)
		ours.stop()
		older.stop()
	}
	compareBuilds("without a key", setup{size: b.size})
	key := newKey(b.host(b.tmpfs))
	compareBuilds("with a key", setup{size: b.size, stord: key, client: key})
	fmt.Println("\nThe ratio is that of the median IOPS. A spread reaches from the least to the most IOPS, over the median." +
		"\n\"By round\" divides the two runs of each round, and gives the median, the least and the most of those ratios.")
}

func (all results) printChange(title string, rows []row, ours, older *system) {
	g := grid{{title, "this build, IOPS", "spread", "older, IOPS", "spread", "ratio", "by round", "CPU for each I/O", "target"}}
	for _, r := range rows {
		now, before := all.of(r, ours), all.of(r, older)
		ratios := now.ratiosTo(before)
		byRound := fmt.Sprintf("%s (%.2f to %.2f)", ratio(now.times(before)), slices.Min(ratios), slices.Max(ratios))
		share := now.iops / before.iops
		g.add(r.title, count(now.iops), percent(now.spread), count(before.iops), percent(before.spread),
			ratio(share), byRound, ratio(float64(now.cpu)/float64(before.cpu)), atLeast(share, leastShare))
	}
	g.print()
}
