package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSchedules(t *testing.T) {
	const parts, each = 2, 150
	for part := range uint64(parts) {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			t.Parallel()
			total := Tally{}
			for seed := part*each + 1; seed <= (part+1)*each; seed++ {
				tally, err := Run(seed)
				if err != nil {
					history, _ := History(seed)
					t.Fatalf("seed %d: %v\n%s", seed, err, history)
				}
				for name, n := range tally {
					total[name] += n
				}
			}
			for _, f := range slices.Concat(faults, corruptions, []fault{upgradeFault}) {
				if total["faults: "+f.name] == 0 {
					t.Errorf("no schedule drew the fault %q", f.name)
				}
			}
			for _, what := range []string{
				"schedules with several pools", "switches at unlocks", "trims over disks that cannot punch", "recoveries judged",
				"truncations", "faults: misplaced file", "writes refused for want of room for a copy",
				"corruption of data: dropped writes", "corruption of the table: flipped bits", "blocks that a scrub repaired", "lost blocks overwritten",
				"snapshots taken", "reads of snapshots", "snapshots deleted", "rollbacks to snapshots", "growths under snapshots", "snapshots that were dropped",
				"schedules with witnesses", "faults: standby", "hand-overs",
			} {
				if total[what] == 0 {
					t.Errorf("no schedule has %s", what)
				}
			}
		})
	}
}

// Few schedules draw these scenarios, so each is also played on its own.
func TestRareScenarios(t *testing.T) {
	const runs = 60
	for aim, scenario := range map[string]func(*world){
		"repairs that a power cut interrupted":                                       (*world).tearRepair,
		"members that became complete while a write that they refused was in flight": (*world).fetchRefusedWrite,
	} {
		t.Run(aim, func(t *testing.T) {
			hits := 0
			for seed := range uint64(runs) {
				w := newWorld(seed)
				w.plan = plan{
					pools: 1, members: 3, paths: 1, depth: 16, longest: 64, snapshots: seed%2 == 0,
					chunk: blockSize, size: 12 * blockSize, maxSize: 12 * blockSize,
				}
				err := w.run(func() {
					w.setUp()
					scenario(w)
				})
				if err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
				hits += w.tally[aim]
			}
			if hits < runs/3 {
				t.Errorf("only %d of %d runs came that far", hits, runs)
			}
		})
	}
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(5) {
		first, _ := History(seed)
		if second, _ := History(seed); first != second || !strings.Contains(first, "serves") {
			t.Errorf("seed %d has two histories:\n%s\n%s", seed, first, second)
		}
	}
}

func TestOracle(t *testing.T) {
	read := func(o *oracle, gateway int, c *change) error {
		data := make([]byte, sectorSize)
		fill(data, c.value, 0)
		return o.read(gateway, 0, o.tick(), o.floors(0, 1), data)
	}
	for promise, script := range map[string]func(o *oracle, old, next *change) error{
		"": func(o *oracle, old, next *change) error {
			o.acknowledge(next, false, true)
			o.attach(true)
			return read(o, 2, old)
		},
		"P1": func(o *oracle, old, next *change) error {
			o.acknowledge(next, false, true)
			o.flushed(o.floors(0, 1))
			o.attach(true)
			return read(o, 2, old)
		},
		"P2": func(o *oracle, old, next *change) error {
			o.acknowledge(next, false, true)
			o.attach(false)
			return read(o, 2, old)
		},
		"P3": func(o *oracle, old, next *change) error {
			o.attach(true)
			if err := read(o, 2, old); err != nil {
				t.Error(err)
			}
			return read(o, 2, next)
		},
		"P4": func(o *oracle, _, _ *change) error { return read(o, 2, o.submit(1, 0, 1, false, true)) },
	} {
		o := newOracle(1)
		old := o.submit(1, 0, 1, false, false)
		o.acknowledge(old, true, true)
		err := script(o, old, o.submit(1, 0, 1, false, false))
		if (err == nil) != (promise == "") || err != nil && !strings.HasPrefix(err.Error(), promise) {
			t.Errorf("want a breach of %q, got %v", promise, err)
		}
	}
}
