package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	slowTarget = 0.7
	linkDelay  = 20 * time.Millisecond
	// A member that stops and goes is frozen for stopTime in every stopPeriod.
	stopTime   = 1500 * time.Millisecond
	stopPeriod = 1800 * time.Millisecond
	// slowID is the member that is made slow.
	slowID = 3
)

func slow(b *bench) {
	g := grid{{"row", "workload", "before, IOPS", "with the slow member", "share", "target"}}
	notes := []string{b.delayedMember(&g), b.stoppingMember(&g)}
	g.print()
	for _, note := range notes {
		fmt.Printf("\n%s\n", note)
	}
}

func (g *grid) addShare(name string, r row, before, after float64) {
	g.add(name, r.title, count(before), count(after), ratio(after/before), atLeast(after/before, slowTarget))
}

// rate is the median IOPS of the rounds.
func (b *bench) rate(s *system, r row) float64 { return b.compare([]row{r}, s).of(r, s).iops }

func rowNamed(name string) row {
	return sixRows[slices.IndexFunc(sixRows, func(r row) bool { return r.name == name })]
}

// loadUntil runs a workload until the slow member is as wanted, and returns how long that took.
func (s *system) loadUntil(r row, what string, ok func(rig.Member) bool) time.Duration {
	job := append(slices.Clone(r.job), "--time_based", fmt.Sprintf("--runtime=%dms", rig.Patience.Milliseconds()))
	fio := s.host.Start(s.fioCommand(job)...)
	defer fio.Kill()
	return elapsed(func() {
		s.pool.Await(what, func(status rig.PoolStatus) bool { return ok(status.Member(slowID)) })
	})
}

// delayedMember is row S1. All members are behind relays, so that they start out alike.
func (b *bench) delayedMember(g *grid) (note string) {
	host := b.host(b.tmpfs)
	members := b.members(host)
	var relays []*rig.Relay
	var fronts []*rig.Stord
	for _, m := range members {
		relay := rig.NewRelay(m)
		relays = append(relays, relay)
		fronts = append(fronts, relay.Front)
	}
	pool := host.Create("vol", b.size, fronts).Serve(b.gatewayFlags...)
	pool.Members = members
	s := b.served("rmr", pool).fill()
	defer s.stop()

	read1 := rowNamed("r1")
	before := b.rate(s, read1)
	relays[slowID-1].SetDelay(linkDelay)
	delayed := time.Now()
	g.addShare("S1", read1, before, b.rate(s, read1))
	s.loadUntil(read1, "the member is named", func(m rig.Member) bool { return m.Slow })
	return fmt.Sprintf("S1: one member is delayed by %v. It was named within %v.", linkDelay, tenths(time.Since(delayed)))
}

// stoppingMember is row S2.
func (b *bench) stoppingMember(g *grid) (note string) {
	s := b.newPool("rmr", b.host(b.tmpfs), setup{size: b.size}).fill()
	write1 := rowNamed("w1")
	before := b.rate(s, write1)
	end := s.pool.Members[slowID-1].Stutter(stopTime, stopPeriod)
	toAside := s.loadUntil(write1, "the member is set aside", func(m rig.Member) bool { return m.Slow && m.State == "failed" })
	g.addShare("S2", write1, before, b.rate(s, write1))
	end()
	toHealthy := elapsed(func() { s.pool.AwaitState("healthy") })
	return fmt.Sprintf("S2: one member is stopped for %v in every %v. It was set aside after %v, and the row is from then on.\n"+
		"The pool was healthy %v after the last stop.", stopTime, stopPeriod, tenths(toAside), tenths(toHealthy))
}

func tenths(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }
