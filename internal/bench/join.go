package main

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// longestWrite writes one block over and over while f runs.
func (s *system) longestWrite(f func()) (longest time.Duration) {
	client, data := s.pool.Connect(), make([]byte, block)
	defer client.Close()
	err := client.Write(data, 0)
	var stop atomic.Bool
	done := spawn(func() {
		for err == nil && !stop.Load() {
			longest = max(longest, elapsed(func() { err = client.Write(data, 0) }))
		}
	})
	f()
	stop.Store(true)
	<-done
	s.host.Must(err)
	return longest
}

func join(b *bench) {
	const target = 100 * time.Millisecond
	blocks := b.size / block / 16
	s := b.scattered("rmr", b.host(b.tmpfs), setup{size: tebibyte}, blocks)
	var joins, calms []time.Duration
	for range b.rounds {
		s.disable()
		s.touch(blocks, tebibyte/blocks/block*block)
		joins = append(joins, s.longestWrite(s.enable))
		calms = append(calms, s.longestWrite(func() { time.Sleep(b.time) }))
	}
	grid{
		{"longest write from enable to healthy", "worst round", "with no join", "target"},
		{micros(median(joins)), micros(slices.Max(joins)), micros(median(calms)), verdict(fmt.Sprint("under ", target), median(joins) < target)},
	}.print()
	fmt.Printf("\nThe member has missed writes to %s chunks, spread over the whole pool.\n", count(float64(blocks)))
}
