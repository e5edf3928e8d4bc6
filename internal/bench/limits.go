package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// limitCase is a workload under a limit, which should let so many requests pass in a second.
type limitCase struct {
	row
	iops, bandwidth string
	want            float64
}

var limitCases = []limitCase{
	{write32, "100", "0", 100},
	{read32, "2000", "0", 2000},
	{row{title: "4 KiB random read, depth 1", job: job("randread", "4k", 1)}, "200", "0", 200},
	{row{title: "64 KiB write, depth 8", job: job("write", "64k", 8)}, "0", "4M", 64},
	{writeLarge, "0", "20M", 20},
}

func limits(b *bench) {
	const tolerance = 0.1
	host := b.host(b.tmpfs)
	members := b.members(host)
	socket := host.Path("shared.sock")
	uri := func(pool string) string { return "nbd+unix:///" + pool + "?socket=" + socket }
	host.Create("limited", b.size, members)
	pool := host.Create("free", b.size, members).Serve(slices.Concat([]string{"limited", "--listen", "unix://" + socket}, b.gatewayFlags)...)
	host.Run("rmr-nbd", "wait", "limited")
	free := b.served("alone", pool)
	free.clients = nbdClient(uri("free"))
	limited := *free.fill()
	limited.clients = nbdClient(uri("limited"))

	g := grid{{"workload", "--max-iops", "--max-bandwidth", "requests a second", "of the limit", "target"}}
	for _, c := range limitCases {
		host.Run("rmr-nbd", "set", "limited", "--max-iops", c.iops, "--max-bandwidth", c.bandwidth)
		got := b.compare([]row{c.row}, &limited).of(c.row, &limited).iops
		g.add(c.title, c.iops, c.bandwidth, fmt.Sprintf("%.1f", got), ratio(got/c.want), verdict("within 10%", math.Abs(got/c.want-1) <= tolerance))
	}
	g.print()
	fmt.Println()
	b.besideALimit(free, uri("limited"))
}

// besideALimit loads a pool while the clients of a limited one, on the same socket, ask for more memory than the server has.
func (b *bench) besideALimit(free *system, limitedURI string) {
	host := free.host
	host.Run("rmr-nbd", "set", "limited", "--max-iops", "0", "--max-bandwidth", "2M")
	host.Run("rmr-nbd", "stats", "reset", "limited")
	g := grid{{"workload of another pool", "IOPS alone", "beside the limited pool", "ratio"}}
	for _, r := range b.chosen(write32, writeLarge) {
		var alone, beside []sample
		for range b.rounds {
			alone = append(alone, free.run(b.timed(r.job)))
			hogs := host.Start(slices.Concat([]string{"fio", "--thread", "--numjobs=4", "--time_based", "--runtime=10m"},
				job("read", "1m", 32), nbdClient(limitedURI))...)
			host.Eventually("the limited pool's clients wait", func() bool { return delayedRequests(free) >= 32 })
			beside = append(beside, free.run(b.timed(r.job)))
			hogs.Kill()
			// Lifting the limit ends what they have left behind.
			host.Run("rmr-nbd", "set", "limited", "--max-bandwidth", "0")
			host.Run("rmr-nbd", "set", "limited", "--max-bandwidth", "2M")
			host.Run("rmr-nbd", "stats", "reset", "limited")
		}
		one, two := summarise(alone), summarise(beside)
		g.add(r.title, count(one.iops), count(two.iops), ratio(two.times(one)))
	}
	g.print()
}

func delayedRequests(s *system) int {
	type status struct {
		Delayed int `json:"delayed_requests"`
	}
	return rig.JSON[status](s.host, "rmr-nbd", "status", "limited", "--json").Delayed
}
