package main

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	memoryTarget = 256 << 20
	// keyShareTarget is how much of the rate of large writes to a disk must be left with a key.
	keyShareTarget = 0.6
)

// The systems that -systems chooses from, and the places that -stores does.
const (
	withKey    = "key"
	withoutKey = "plain"
	thePeer    = "peer"
	oneNbdkit  = "nbdkit"

	onDisk  = "disk"
	onTmpfs = "tmpfs"
)

type configuration struct{ stores, system string }

// tableTargets has the least multiple of the peer's IOPS for each of tableRows, or 0.
var tableTargets = map[configuration][]float64{
	{onDisk, withKey}:     {2.5, 4, 1, 2.5, 0.8, 1.3, 1.2, 1.8},
	{onDisk, withoutKey}:  {3, 5, 1.1, 3, 1, 1.8, 0, 0},
	{onTmpfs, withKey}:    {4, 5.5, 1.1, 2.8, 0.8, 1.7, 0, 0},
	{onTmpfs, withoutKey}: {5, 7, 1.3, 3.3, 1.5, 2.4, 0, 0},
}

var tableRows = slices.Concat(sixRows, []row{flushing, flushingRarely})

// newKey returns the flags that give a daemon a new key.
func newKey(host *rig.Rig) []string {
	host.Run("rmr-nbd", "keygen", "key")
	return []string{"--key-file", host.Path("key")}
}

func table(b *bench) {
	for _, stores := range b.stores {
		b.tableOn(stores)
	}
	fmt.Println("\nThe peer has no encryption. CPU time is that of all a system's daemons, without fio's.")
}

func (b *bench) tableOn(stores string) {
	dir := b.tmpfs
	rows := b.chosen(sixRows...) // a flush costs nothing there
	if stores == onDisk {
		dir = b.realDisk()
		rows = b.chosen(tableRows...)
	}
	var systems []*system
	for _, name := range b.systems {
		s := b.tableSystem(name, dir)
		s.name = name
		systems = append(systems, s.fill())
	}
	systems = append(systems, b.older(dir, setup{size: b.size})...)
	for _, s := range systems {
		s.cached = stores == onDisk
	}
	fmt.Printf("\n### Stores in %s\n", dir)
	all := b.compare(rows, systems...)
	all.printTable(stores, rows, systems)
	all.printCosts(rows, systems...)
	all.printLargestDaemon(rows, systems)
	if stores == onDisk {
		all.printKeyShare()
	}
}

func (b *bench) tableSystem(name, dir string) *system {
	switch name {
	case thePeer:
		return b.newQuorum(dir, nbdkitServer)
	case oneNbdkit:
		return b.newNbdkit(dir)
	case withoutKey:
		return b.newPool(name, b.host(dir), setup{size: b.size})
	}
	host := b.host(dir)
	key := newKey(host)
	s := b.newPool(name, host, setup{size: b.size, stord: key, client: key})
	if !s.pool.Status().Member(1).Paths[0].Encrypted {
		b.Fatalf("the paths are not encrypted")
	}
	return s
}

// printTable sets each of our pools beside the peer, if that has run.
func (all results) printTable(stores string, rows []row, systems []*system) {
	g := grid{{"workload", "system", "IOPS", "× peer", "target"}}
	for _, r := range rows {
		peer, compared := all[[2]string{r.name, thePeer}]
		index := slices.IndexFunc(tableRows, func(other row) bool { return other.name == r.name })
		for _, s := range systems {
			ours := all.of(r, s)
			var multiple, met string
			if compared {
				multiple = ratio(ours.times(peer))
			}
			targets := tableTargets[configuration{stores, s.name}]
			if compared && targets != nil && targets[index] > 0 {
				met = atLeast(ours.times(peer), targets[index])
			}
			g.add(r.title, s.name, count(ours.iops), multiple, met)
		}
	}
	g.print()
}

func (all results) printLargestDaemon(rows []row, systems []*system) {
	var largest int64
	for _, s := range systems {
		for _, r := range rows {
			if s.pool != nil {
				largest = max(largest, all.of(r, s).largest)
			}
		}
	}
	fmt.Printf("\nOur largest daemon held %s (%s).\n", mebibytes(largest), verdict("under "+mebibytes(memoryTarget), largest < memoryTarget))
}

func (all results) printKeyShare() {
	with := all[[2]string{writeLarge.name, withKey}]
	without := all[[2]string{writeLarge.name, withoutKey}]
	if with.iops > 0 && without.iops > 0 {
		share := with.times(without)
		fmt.Printf("With a key, large writes keep %s of their rate (%s).\n", ratio(share), atLeast(share, keyShareTarget))
	}
}
