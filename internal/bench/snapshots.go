package main

import (
	"fmt"
	"os"
	"slices"
)

const (
	grain         = 16 << 10
	manySnapshots = 100
)

func snapshots(b *bench) {
	for _, stores := range b.stores {
		dir := b.tmpfs
		if stores == onDisk {
			dir = b.realDisk()
		}
		fmt.Printf("\n### Stores in %s, with a key\n", dir)
		plain := b.snapshotSystem("no snapshot", dir)
		one := b.snapshotSystem("one snapshot", dir)
		one.beginSnapshots(3 * b.size)
		one.snapshot("create", "last")
		one.fill()
		rows := b.rowsWithTarget(0.95, write32, read32, writeLarge, sixRows[5])
		fmt.Println("\nEvery grain has been copied already.")
		b.compare(rows, one, plain).printRatios(rows, plain, one, plain)
		b.firstWrites(dir, plain, one)
		plain.discard()
		one.discard()
	}
}

func (b *bench) snapshotSystem(name, dir string) *system {
	s := b.tableSystem(withKey, dir).fill()
	s.name = name
	s.cached = dir != b.tmpfs
	return s
}

// beginSnapshots makes a run fail, rather than go on without its snapshot.
func (s *system) beginSnapshots(space int64) {
	s.host.Run("rmr-nbd", "set", s.pool.Name, "--snapshot-space", fmt.Sprint(space), "--snapshot-full", "fail-writes")
}

func (s *system) snapshot(command, name string) {
	s.host.Run("rmr-nbd", "snapshot", command, s.pool.Name, name, "--yes")
}

// discard makes room on tmpfs.
func (s *system) discard() {
	s.stop()
	for _, m := range s.pool.Members {
		s.host.Must(os.Remove(m.File(s.pool.Name)))
	}
}

// firstWrites takes a new snapshot before each run. The random writes are so few that nearly all are
// the first to their grains, and the sequential ones pass over the pool once.
func (b *bench) firstWrites(dir string, plain, one *system) {
	random := row{write32.name, "first " + write32.title, append(slices.Clone(write32.job), fmt.Sprint("--io_size=", b.size/grain/8*block)), 0.3}
	sequential := row{writeLarge.name, "first " + writeLarge.title, writeLarge.job, 0.4}

	many := b.snapshotSystem(fmt.Sprint(manySnapshots, " snapshots"), dir)
	many.beginSnapshots(3 * b.size)
	for i := range manySnapshots - 1 {
		many.snapshot("create", fmt.Sprint(i))
		many.run(append(slices.Clone(write32.job), fmt.Sprint("--io_size=", b.size/grain/manySnapshots*block)))
	}
	many.snapshot("create", "last")
	for _, s := range []*system{one, many} {
		s.beforeRun = func() {
			s.snapshot("delete", "last")
			s.snapshot("create", "last")
		}
	}
	overlay := b.newOverlay(dir)
	overlay.cached = plain.cached

	rows := b.chosen(random, sequential)
	all := b.compareJobs(rows, slices.Clone, one, plain, many, overlay)
	g := grid{{"workload", "one snapshot, IOPS", "× no snapshot", "target", "× qcow2", "target", many.name + " × one", "target"}}
	for _, r := range rows {
		ours := all.of(r, one)
		share, overQcow2, ofMany := ours.times(all.of(r, plain)), ours.times(all.of(r, overlay)), all.of(r, many).times(ours)
		var beatsQcow2 string
		if r.name == random.name {
			beatsQcow2 = atLeast(overQcow2, 1)
		}
		g.add(r.title, count(ours.iops), ratio(share), atLeast(share, r.target), ratio(overQcow2), beatsQcow2, ratio(ofMany), atLeast(ofMany, 0.9))
	}
	g.print()
	all.printCosts(rows, one, plain, many, overlay)
	many.discard()
}

// newOverlay is the peer with a qcow2 overlay, which has three copies too. Each run gets a new overlay.
func (b *bench) newOverlay(parent string) *system {
	s := &system{name: "qcow2 on the peer", host: b.host(parent)}
	var overlays []string
	base := b.quorumNode(s, "base", nbdkitServer)
	top := b.quorumNode(s, "top", func(file, ip, port string) []string {
		overlays = append(overlays, file)
		return nbdkitServer(file, ip, port)
	})
	legs := slices.Clone(s.daemons)
	s.front(slices.Concat([]string{"qemu-storage-daemon"}, base, qemuExport("base"))...).fill()
	s.beforeRun = func() {
		s.daemons[len(legs)].Stop()
		s.daemons = slices.Clone(legs)
		for _, file := range overlays {
			s.host.Run("qemu-img", "create", "-f", "qcow2", file, fmt.Sprint(b.size))
			s.host.Must(os.Truncate(file, 2*b.size))
		}
		qcow2 := []string{"--blockdev", "driver=qcow2,node-name=overlay,file=top,backing=base"}
		s.front(slices.Concat([]string{"qemu-storage-daemon"}, base, top, qcow2, qemuExport("overlay"))...)
	}
	return s
}
