package main

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	withSums    = "checksums"
	withoutSums = "format 1"
)

var noSums = []string{"--checksums=false"}

func sums(b *bench) {
	b.time /= 2
	fmt.Printf("\nEach run of this section takes %v.\n", b.time)
	b.warmSums("Buffered files on tmpfs", b.tmpfs, nil, b.rowsWithTarget(0.9, sixRows...))
	b.warmSums("Direct I/O, with a warm table", b.realDisk(), directIO, b.rowsWithTarget(0.85, write32, read32))
	b.coldSums()
	b.sumsMemory()
}

func (b *bench) rowsWithTarget(target float64, rows ...row) []row {
	rows = b.chosen(rows...)
	for i := range rows {
		rows[i].target = target
	}
	return rows
}

func (b *bench) warmSums(title, dir string, flags []string, rows []row) {
	if len(rows) == 0 {
		return
	}
	ours := b.newPool(withSums, b.host(dir), setup{size: b.size, stord: flags}).fill()
	plain := b.newPool(withoutSums, b.host(dir), setup{size: b.size, stord: slices.Concat(flags, noSums)}).fill()
	fmt.Printf("\n### %s\n", title)
	b.compareFormats(rows, ours, plain)
}

func (b *bench) compareFormats(rows []row, ours, plain *system) {
	if !ours.pool.Status().Checksums || plain.pool.Status().Checksums {
		b.Fatalf("only the first of the two pools must have checksums; check -stord")
	}
	all := b.compare(rows, ours, plain)
	all.printRatios(rows, plain, ours, plain)
	all.printCosts(rows, ours, plain)
}

// coldSums reads blocks that each have a written page of the table to themselves. With the
// least memory, the members miss their caches as often as if all of the 1 TiB were in use.
func (b *bench) coldSums() {
	rows := b.rowsWithTarget(0.6, read32)
	if len(rows) == 0 {
		return
	}
	blocks := b.size / block / 8
	leastMemory := []string{"--checksum-memory", "1M"}
	ours := b.scattered(withSums, b.host(b.realDisk()), setup{size: tebibyte, stord: slices.Concat(directIO, leastMemory)}, blocks)
	plain := b.scattered(withoutSums, b.host(b.realDisk()), setup{size: tebibyte, stord: slices.Concat(directIO, noSums)}, blocks)
	ours.cool()
	plain.cool()
	fmt.Println("\n### Direct I/O over 1 TiB, with a cold table")
	b.compareFormats(rows, ours, plain)

	job := b.timed(read32.job)
	fmt.Printf("\nThe reads go to %s written blocks. For each, the disks read %.1f KiB with checksums, and %.1f KiB without. A page of the table has 8 KiB.\n",
		count(float64(blocks)), ours.diskReadPerRequest(job)/1024, plain.diskReadPerRequest(job)/1024)
}

func (s *system) diskReadPerRequest(job []string) float64 {
	total := func() (bytes int64) {
		for _, m := range s.pool.Members {
			bytes += m.DiskRead()
		}
		return bytes
	}
	before := total()
	requests := s.run(job).requests
	return float64(total()-before) / requests
}

// sumsMemory writes to more and more pages of the tables, far beyond what the cache holds.
func (b *bench) sumsMemory() {
	const stores, storesPerLine = 24, 6
	blocks := b.size / block / 64
	ours, ourPools := b.manyStores(stores)
	plain, plainPools := b.manyStores(stores, noSums...)
	g := grid{{"stores written to", "pages of their tables", "peak memory, " + withSums, withoutSums, "difference"}}
	for i := range stores {
		ourPools[i].touch(blocks, tebibyte/blocks)
		plainPools[i].touch(blocks, tebibyte/blocks)
		if written := i + 1; written%storesPerLine == 0 {
			g.add(fmt.Sprint(written), count(float64(written)*float64(blocks)),
				mebibytes(ours.PeakMemory()), mebibytes(plain.PeakMemory()), mebibytes(ours.PeakMemory()-plain.PeakMemory()))
		}
	}
	fmt.Printf("\n### One daemon with %d stores of 1 TiB\n", stores)
	g.print()
	fmt.Println("\nThe default of 64 MiB holds 13,107 pages. Beyond that, the difference should stop growing.")
}

// manyStores serves pools whose only member is one daemon.
func (b *bench) manyStores(n int, flags ...string) (member *rig.Stord, pools []*system) {
	host := b.host(b.tmpfs)
	member = host.NewStord(flags...).Start()
	var names []string
	for i := range n {
		pool := host.Create(fmt.Sprint("vol", i), tebibyte, []*rig.Stord{member})
		names = append(names, pool.Name)
		pools = append(pools, &system{name: pool.Name, host: host, pool: pool, clients: nbdClient(pool.URI())})
	}
	daemon := pools[0].pool.Launch(names[1:]...).Gateway
	for _, s := range pools {
		s.pool.Gateway = daemon
		s.pool.AwaitState("healthy")
	}
	return member, pools
}
