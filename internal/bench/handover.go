package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	handOverTarget = 500 * time.Millisecond
	handOverCount  = 20
)

func handOver(b *bench) {
	host := b.host(b.realDisk())
	key := newKey(host)
	flags := slices.Concat(b.gatewayFlags, key, []string{"--migratable"})
	first := host.Create("vol", 16<<30, b.members(host, key...), key...).Serve(flags...)
	second := first.From(host.Host())
	second.Launch(flags...).Gateway.Await("serving NBD")
	clients := [2]*rig.Client{first.Connect(), second.Connect()}

	g := grid{{"before each hand-over", "median", "slowest", "target"}}
	measure := func(what string, writes int) {
		times := b.timeHandOvers(host, clients, writes)
		slowest := slices.Max(times)
		g.add(what, fmt.Sprint(median(times).Round(time.Millisecond)), fmt.Sprint(slowest.Round(time.Millisecond)),
			verdict(fmt.Sprint("under ", handOverTarget), slowest < handOverTarget))
	}
	measure("one write of 4 KiB", 1)
	measure("256 scattered writes, not flushed", 256)
	for i := range 10 {
		host.Run("rmr-nbd", "snapshot", "create", "vol", fmt.Sprint("s", i))
	}
	measure("the same, with 10 snapshots", 256)
	g.print()

	var fetched int64
	for _, m := range first.AwaitState("healthy").Members {
		fetched += m.SyncedBytes
	}
	fmt.Printf("\nThe members have resynced %d bytes (%s).\n", fetched, verdict("none", fetched == 0))
	fmt.Printf("A hand-over lasts from a read on the host that stands by to its answer. Each row has %d.\n", handOverCount)
}

// timeHandOvers leaves the pool with the first client's gateway.
func (b *bench) timeHandOvers(host *rig.Rig, clients [2]*rig.Client, writes int) (times []time.Duration) {
	const stride = 16 << 20
	got := make([]byte, block)
	for i := range handOverCount {
		holder, next := clients[i%2], clients[1-i%2]
		data := []byte(strings.Repeat(fmt.Sprintf("%4d%4d", writes, i), block/8))
		offset := int64(i) * 16 * block
		for n := range int64(writes) {
			host.Must(holder.Write(data, offset+n*stride))
		}
		began := time.Now()
		host.Must(next.Read(got, offset))
		times = append(times, time.Since(began))
		if !slices.Equal(got, data) {
			b.Fatalf("after a hand-over the pool lacks a write")
		}
	}
	return times
}
