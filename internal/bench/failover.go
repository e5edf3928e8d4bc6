package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// site is two members and a witness, with a holder and a standby that each have a network of their own.
type site struct {
	holder, standby *rig.Pool
	holdersLink     *rig.Link
	daemons         []*rig.Process
}

func (b *bench) newSite() *site {
	h := b.host(b.tmpfs)
	storage := h.Isolated()
	first, second := h.Isolated(), h.Isolated()
	s := &site{holdersLink: rig.Connect(storage, first, 1)}
	standbysLink := rig.Connect(storage, second, 2)
	second.Run("ip", "route", "add", "default", "via", standbysLink.IPs[0])
	var nodes []*rig.Stord
	for range 3 {
		n := storage.NewStord("--insecure")
		n.Listen = []string{"tcp://" + s.holdersLink.IPs[0] + ":0"}
		nodes = append(nodes, n.Start())
		s.daemons = append(s.daemons, n.Process)
	}
	s.holder = first.Create("vol", 1<<30, nodes[:2], "--witness", nodes[2].Addr()).Serve()
	s.standby = s.holder.From(second).StandBy()
	s.daemons = append(s.daemons, s.holder.Gateway, s.standby.Gateway)
	return s
}

// timeFailover returns the time from a fault until the standby has made a write durable.
func (s *site) timeFailover(strike func(*site)) time.Duration {
	data := make([]byte, block)
	s.holder.Host.Must(s.holder.Connect().WriteFUA(data, 0))
	began := time.Now()
	strike(s)
	s.standby.Gateway.Await("serving NBD")
	s.standby.Host.Must(s.standby.Connect().WriteFUA(data, 0))
	return time.Since(began)
}

func failover(b *bench) {
	faults := []struct {
		name   string
		target time.Duration
		strike func(*site)
	}{
		{"killed", 3 * time.Second, func(s *site) { s.holder.Gateway.Kill() }},
		{"killed with a member", 3 * time.Second, func(s *site) {
			s.daemons[0].Kill()
			s.holder.Gateway.Kill()
		}},
		{"frozen", 10 * time.Second, func(s *site) { s.holder.Gateway.Freeze() }},
		{"cut off", 10 * time.Second, func(s *site) { s.holdersLink.Cut() }},
	}
	g := grid{{"the holder is", "time to the standby's first write", "worst round", "target"}}
	for _, f := range faults {
		var times []time.Duration
		for range b.rounds {
			s := b.newSite()
			times = append(times, s.timeFailover(f.strike))
			for _, p := range s.daemons {
				p.Kill()
			}
		}
		t := median(times)
		worst := slices.Max(times)
		g.add(f.name, t.Round(time.Millisecond).String(), worst.Round(time.Millisecond).String(), verdict(fmt.Sprint("within ", f.target), worst <= f.target))
	}
	g.print()
	fmt.Println("\nThe pool has two members and a witness, over TCP between network namespaces, with default settings.")
}
