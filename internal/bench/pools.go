package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	mostPools    = 256
	idlePoolSize = 16 << 20
)

// crowd serves the pool vol and idle ones from a config file. It returns how long the gateway took to serve them all.
func (b *bench) crowd(pools int) (*system, time.Duration) {
	host := b.host(b.tmpfs)
	members := b.members(host)
	busy := host.Create("vol", b.size, members)
	var config strings.Builder
	fmt.Fprintf(&config, "member = [%q]\n[pool.vol]\n", members[0].Addr())
	for i := 1; i < pools; i++ {
		fmt.Fprintf(&config, "[pool.%s]\n", host.Create(fmt.Sprint("idle", i), idlePoolSize, members).Name)
	}
	host.Must(os.WriteFile(host.Path("nbd.toml"), []byte(config.String()), 0o600))
	busy.Gateway = host.Start(append([]string{"rmr-nbd", "serve"}, b.gatewayFlags...)...)
	host.Eventually("all pools are served", func() bool { return strings.Count(busy.Gateway.Log(), "serving NBD") == pools })
	took := time.Since(busy.Gateway.Started)
	host.Eventually("all pools are healthy", func() bool { return host.Try("rmr-nbd", "status").Status == 0 })
	return b.served(fmt.Sprint("pools: ", pools), busy), took
}

func pools(b *bench) {
	var systems []*system
	g := grid{{"system", "start", "gateway's CPU time to start", "daemon", "peak memory", "share of a core at rest"}}
	for _, n := range []int{1, mostPools} {
		s, took := b.crowd(n)
		systems = append(systems, s)
		startCPU := s.pool.Gateway.CPU()
		daemons := s.daemons[:2]
		shares := b.restingShares(daemons)
		g.add(s.name, fmt.Sprint(took.Round(time.Millisecond)), fmt.Sprint(startCPU.Round(time.Millisecond)),
			"gateway", mebibytes(daemons[0].PeakMemory()), fmt.Sprintf("%.1f%%", shares[0]))
		g.add("", "", "", "member", mebibytes(daemons[1].PeakMemory()), fmt.Sprintf("%.1f%%", shares[1]))
	}
	g.print()

	alone, crowded := systems[0].fill(), systems[1].fill()
	rows := b.chosen(write32, read32)
	all := b.compare(rows, alone, crowded)
	g = grid{{"workload", "IOPS alone", "among idle pools", "ratio", "CPU for each I/O alone", "among idle pools"}}
	for _, r := range rows {
		one, many := all.of(r, alone), all.of(r, crowded)
		g.add(r.title, count(one.iops), count(many.iops), ratio(many.times(one)), fmt.Sprint(one.cpu), fmt.Sprint(many.cpu))
	}
	fmt.Println()
	g.print()
}

// restingShares returns the share of a core that each daemon uses in one long run,
// since what costs is rare: heartbeats, polls and garbage collections.
func (b *bench) restingShares(daemons []*rig.Process) (percents []float64) {
	var before []time.Duration
	for _, p := range daemons {
		before = append(before, p.CPU())
	}
	span := elapsed(func() { time.Sleep(time.Duration(b.rounds) * b.time) })
	for i, p := range daemons {
		percents = append(percents, 100*float64(p.CPU()-before[i])/float64(span))
	}
	return percents
}
