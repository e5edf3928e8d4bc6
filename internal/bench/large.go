package main

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	block    = 4 << 10
	tebibyte = 1 << 40
)

// scattered serves a pool whose clients use only some blocks, evenly spaced, and writes each of them once.
func (b *bench) scattered(name string, host *rig.Rig, shape setup, blocks int64) *system {
	s, stride := b.newPool(name, host, shape), shape.size/blocks/block*block
	s.clients = append(s.clients, fmt.Sprint("--size=", stride*blocks), fmt.Sprint("--blockalign=", stride))
	s.touch(blocks, stride)
	return s
}

func (s *system) touch(blocks, stride int64) {
	s.host.Run(s.fioCommand(job(fmt.Sprint("write:", stride-block), "4k", 32, fmt.Sprint("--io_size=", blocks*block), "--end_fsync=1"))...)
}

// cool waits until no region is marked in any intent map.
func (s *system) cool() {
	for _, m := range s.pool.Members {
		s.host.Eventually("the intent map is clear", func() bool { return m.Store(s.pool.Name).Marked("intent") == 0 })
	}
}

func large(b *bench) {
	const coldWrites, target, coldTarget = 4096, 0.8, 0.7
	warm := grid{{"stores, blocks in use", "1 TiB, IOPS", "small pool", "ratio", "target"}}
	cold := grid{{"stores", "pool", "cold, IOPS", "× warm", "target", "cold p99", "warm p99"}}
	for _, place := range []struct {
		name, dir string
		flags     []string
		blocks    int64
	}{
		{"tmpfs", b.tmpfs, nil, b.size / block},
		{"direct I/O", b.realDisk(), directIO, b.size / block / 8}, // each block is an extent there
	} {
		big := b.scattered("1 TiB", b.host(place.dir), setup{size: tebibyte, stord: place.flags}, place.blocks)
		small := b.scattered("small", b.host(place.dir), setup{size: place.blocks * block, stord: place.flags}, place.blocks)
		colds, warms := map[*system][]sample{}, map[*system][]sample{}
		for range b.rounds {
			for _, s := range []*system{big, small} {
				s.cool()
				colds[s] = append(colds[s], s.run(append(slices.Clone(write32.job), fmt.Sprint("--io_size=", coldWrites*block))))
				s.run(b.timed(write32.job))
				warms[s] = append(warms[s], s.run(b.timed(write32.job)))
			}
		}
		ours, base := summarise(warms[big]).iops, summarise(warms[small]).iops
		warm.add(place.name+", "+count(float64(place.blocks)), count(ours), count(base), ratio(ours/base), atLeast(ours/base, target))
		for _, s := range []*system{big, small} {
			c, w := summarise(colds[s]), summarise(warms[s])
			cold.add(place.name, s.name, count(c.iops), ratio(c.iops/w.iops), atLeast(c.iops/w.iops, coldTarget), micros(c.p99), micros(w.p99))
		}
	}
	warm.print()
	cold.print()
	fmt.Printf("\n%s, over blocks that were written before. Cold is the first %s writes after the intent maps have cleared.\n",
		write32.title, count(coldWrites))
}
