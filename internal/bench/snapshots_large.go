package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// snapshotPause takes snapshots of 1 TiB while fio writes all over it.
func snapshotPause(b *bench) {
	const target = 100 * time.Millisecond
	host := b.host(b.realDisk())
	key := newKey(host)
	s := b.scattered("rmr", host, setup{size: tebibyte, stord: key, client: key}, b.size/block/16)
	g := grid{{"longest write", "while a snapshot is taken", "during a flush", "one flush takes", "target"}}
	load := host.Start(s.fioCommand(append(slices.Clone(write32.job), "--time_based", "--runtime=10m"))...)
	client := s.pool.Connect()
	var pauses, calms, flushes []time.Duration
	for round := range b.rounds + 1 {
		time.Sleep(b.time)
		calms = append(calms, s.longestWrite(func() { flushes = append(flushes, elapsed(func() { host.Must(client.Flush()) })) }))
		time.Sleep(b.time)
		pauses = append(pauses, s.longestWrite(func() { s.snapshot("create", fmt.Sprint(round)) }))
	}
	load.Kill()
	add := func(which string, pause, calm, flush time.Duration) {
		g.add(which, micros(pause), micros(calm), micros(flush), verdict(fmt.Sprint("under ", target, " beyond a flush"), pause-flush < target))
	}
	add("the first snapshot, which enlarges the stores", pauses[0], calms[0], flushes[0])
	add("later ones, median", median(pauses[1:]), median(calms[1:]), median(flushes[1:]))
	add("later ones, worst", slices.Max(pauses[1:]), slices.Max(calms[1:]), slices.Max(flushes[1:]))
	g.print()
	fmt.Println("\nThe write that is timed includes its own copy, after the snapshot.")
}

// snapshotStart opens a pool whose copied grains are scattered, so that each has an entry of its own.
// It has one member, since the copies take 32 times -size on the disk.
func snapshotStart(b *bench) {
	const timeTarget, memoryTarget = 2 * time.Second, 128 << 20
	host := b.host(b.realDisk())
	pool := host.Create("vol", tebibyte, host.Stords(1)).Serve(b.gatewayFlags...)
	s := b.served("rmr", pool)
	blocks := b.size / 512 / manySnapshots
	stride := tebibyte / blocks / grain * grain
	s.touch(blocks, stride)
	for i := range manySnapshots {
		s.snapshot("create", fmt.Sprint(i))
		s.touch(blocks, stride)
	}
	grains := s.snapshotBytes() / grain
	gateway, _ := b.restart(pool, "healthy")
	t := median(gateway.times)
	grid{
		{"copied grains", "start", "slowest", "target", "peak memory", "target"},
		{
			count(float64(grains)), fmt.Sprint(t.Round(time.Millisecond)), fmt.Sprint(slices.Max(gateway.times).Round(time.Millisecond)),
			verdict(fmt.Sprint("under ", timeTarget), t < timeTarget),
			mebibytes(gateway.memory), verdict("under "+mebibytes(memoryTarget), gateway.memory < memoryTarget),
		},
	}.print()
	fmt.Println("\nThe gateway has started when it has answered a read.")
}

func (s *system) snapshotBytes() (used int64) {
	type listed struct {
		UsedBytes int64 `json:"used_bytes"`
	}
	for _, snapshot := range rig.JSON[[]listed](s.host, "rmr-nbd", "snapshot", "list", s.pool.Name, "--json") {
		used += snapshot.UsedBytes
	}
	return used
}
