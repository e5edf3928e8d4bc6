package sim

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// gateway is one run of a gateway process. Its pools share its sessions, and it
// exits when it has closed the last of them.
type gateway struct {
	w       *world
	name    string // on the network
	machine string // the same for gateways that resume one client's device
	// assignee and evict are as in rmr.PoolConfig.
	assignee, evict string
	net             *rtrs.MemHost
	endpoint        *rtrs.Endpoint
	client          *rmr.Client

	attachments  []*attachment // that it has yet to close
	dead, exited bool
}

// newGateway starts a gateway on a machine, or with "" on a new one.
func (w *world) newGateway(machine string) *gateway {
	g := &gateway{w: w, name: fmt.Sprintf("g%d", len(w.gateways)+1), machine: machine}
	if machine == "" {
		g.machine = g.name
	}
	w.gateways = append(w.gateways, g)
	g.net = w.net.Host(g.name)
	g.endpoint = rtrs.NewEndpoint(rtrs.Config{Runtime: w.rt, Name: g.name, Mem: g.net})
	var err error
	g.client, err = rmr.NewClient(rmr.ClientConfig{
		Endpoint: g.endpoint, Runtime: w.rt, Log: w.logger(g.name, &g.dead), Name: g.hostName(),
		Pools: len(w.pools), QueueDepth: w.plan.depth,
		Policy: pick(w, rtrs.MinInflight, rtrs.RoundRobin, rtrs.MinLatency),
	})
	if err != nil {
		w.fail("%s: %w", g.name, err)
	}
	return g
}

func (g *gateway) hostName() string {
	if g.w.plan.severalHosts {
		return "localhost"
	}
	return g.machine
}

func (w *world) newestGateway() *gateway { return w.gateways[len(w.gateways)-1] }

// keepServed has a gateway open each pool that none has open. It prefers one that
// is running, so that pools come and go on sessions that others are using.
func (w *world) keepServed() {
	if w.creating {
		return
	}
	for _, p := range w.pools {
		if p.attached() {
			continue
		}
		var resumes *attachment
		machine := ""
		if p.resumable() && w.chance(0.5) {
			resumes = p.current
			machine = resumes.gateway.machine
		}
		g := w.gatewayFor(p, machine)
		if w.plan.migrating && resumes == nil {
			g.attach(p, nil, migratable).claim()
		} else {
			g.attach(p, resumes, sole)
		}
	}
}

// resumable reports whether a client is still attached to a gateway that has crashed.
func (p *pool) resumable() bool {
	if p.current == nil {
		return false
	}
	last := p.newest()
	return last.device == p.current.device && last.gateway.dead && !last.deviceFailed
}

// gatewayFor returns a gateway that can open p, on a machine or with "" on any.
func (w *world) gatewayFor(p *pool, machine string) *gateway {
	for _, g := range slices.Backward(w.gateways) {
		running := !g.dead && !g.exited
		hasPool := slices.ContainsFunc(g.attachments, func(a *attachment) bool { return a.pool == p })
		if running && !hasPool && (machine == "" || machine == g.machine) {
			w.count("pools opened on shared sessions")
			return g
		}
	}
	return w.newGateway(machine)
}

func (g *gateway) crash(silent bool) {
	if g.dead {
		return
	}
	g.w.note("crash %s", g.name)
	g.dead = true
	g.net.Kill(silent)
	for _, a := range g.attachments {
		g.w.spawn(func() { _ = a.close() }) // it only lets the goroutines go
	}
	if len(g.attachments) == 0 {
		g.w.spawn(g.exit)
	}
}

// forget follows the end of an attachment.
func (g *gateway) forget(a *attachment) {
	g.attachments = slices.DeleteFunc(g.attachments, func(other *attachment) bool { return other == a })
	if len(g.attachments) == 0 {
		g.exit()
	}
}

func (g *gateway) exit() {
	if g.exited {
		return
	}
	g.exited = true
	g.client.Close()
	g.endpoint.Close()
}
