package sim

// This scenario judges promise P9. An orchestrator moves a pool from host to host, as Kubernetes
// does. It repeats each call until that has succeeded, while it and the members crash.

import (
	"context"
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// errNeverServed is the outcome of a command whose gateway did not get the pool.
var errNeverServed = errors.New("it has not served")

func (w *world) orchestrate() {
	defer w.stage()()
	w.count("scenarios: assignment")
	p := w.pools[0]
	p.causes.rivals = true
	p.current.stop()
	previous := "nobody"
	for _, host := range []string{"a", "b", "a"}[:1+w.rng.IntN(3)] {
		user := p.startOn(host)
		if w.failed() {
			return
		}
		user = user.keepFromCommands(previous)
		if w.chance(0.7) {
			user.depart()
		}
		p.unassign(host)
		user.burst()
		p.startInVain(host)
		previous = host
	}
	// Whatever faults follow must not lose this assignment.
	if w.chance(0.7) {
		p.assign("c")
		p.assignee = "c"
	}
}

// openAs opens the pool on a new gateway, which is that of an assignee, or a command's that may evict one.
func (p *pool) openAs(assignee, evict string, resumes *attachment) *attachment {
	g := p.w.newGateway("")
	g.assignee = assignee
	g.evict = evict
	return g.attach(p, resumes, sole)
}

// served waits until it serves or has ended.
func (a *attachment) served() bool {
	a.w.poll(time.Minute, func() bool { return a.serving || !a.alive() })
	return a.serving
}

// insist repeats a command until it has succeeded. The first attempts meet faults.
func (p *pool) insist(evict string, command func(context.Context, *rmr.Pool) error) {
	w := p.w
	var err error
	for attempt := 0; attempt < 10 && !w.failed(); attempt++ {
		a := p.openAs("", evict, nil)
		calm := func() {}
		if attempt < 3 {
			calm = a.harass()
		}
		err = errNeverServed
		if a.served() {
			err = command(context.Background(), a.open)
		}
		succeeded := err == nil && !a.gateway.dead
		calm()
		a.stop()
		if succeeded {
			return
		}
	}
	p.fail("%w: P9: a command keeps failing: %v", ErrStuck, err)
}

// harass may soon crash the gateway, or cut a member's power. calm waits until that is over.
func (a *attachment) harass() (calm func()) {
	w := a.w
	over := false
	w.spawn(func() {
		w.rt.Sleep(w.span(10 * time.Millisecond))
		switch w.rng.IntN(4) {
		case 0:
			a.gateway.crash(w.chance(0.3))
		case 1:
			h := pick(w, w.hosts...)
			h.powerCut()
			w.rt.Sleep(w.span(2 * time.Second))
			h.start()
		}
		over = true
		w.wake()
	})
	return func() { w.until(func() bool { return over }) }
}

func (p *pool) assign(host string) {
	p.unassigned = ""
	p.insist("", func(ctx context.Context, open *rmr.Pool) error {
		if err := open.SetProperty(ctx, "host", host); err != nil {
			return err
		}
		return open.Assign(ctx, host, false)
	})
}

func (p *pool) unassign(host string) {
	p.insist(host, func(ctx context.Context, open *rmr.Pool) error { return open.Unassign(ctx, host) })
	p.unassigned = host
}

// startOn assigns the pool and has the host serve it. At first that may reach only a member which has missed the assignment.
func (p *pool) startOn(host string) *attachment {
	w := p.w
	absent := p.killSpareMember()
	p.assign(host)
	w.startAll()
	a := p.openAs(host, "", nil)
	if absent != nil {
		for _, h := range w.hostsBut(absent) {
			w.cuts = append(w.cuts, cut{from: a.gateway.name, to: h.name, fate: rtrs.MemFate{Break: true}, until: w.rt.Elapsed() + 3*time.Second})
		}
	}
	if !a.served() {
		a.fail("P9: the pool is assigned to its host, and it does not serve: %s", a.status().Reason)
	} else if kept := a.status().Properties["host"]; kept != host {
		a.fail("P9: the pool has the property %q, and was given %q", kept, host)
	}
	return a
}

// killSpareMember returns nil in half of the cases, and if the healed pool cannot start without the member.
func (p *pool) killSpareMember() *host {
	if p.w.chance(0.5) {
		return nil
	}
	healer := p.openAs("", "", nil)
	healer.awaitHealthy()
	status := healer.status()
	healer.stop()
	if !survivesAnyLoss(status) {
		return nil
	}
	h := p.w.hosts[0]
	h.kill(false)
	return h
}

func (a *attachment) awaitHealthy() {
	a.w.poll(time.Minute, func() bool { return a.status().State == rmr.Healthy || !a.alive() })
}

// keepFromCommands has a command, or a late eviction of another host, come while the user's gateway
// is alive or is restarting. It returns the gateway that serves the user's client afterwards.
func (a *attachment) keepFromCommands(previous string) *attachment {
	w := a.w
	p := a.pool
	a.awaitHealthy()
	restarts := w.chance(0.6)
	if restarts {
		a.gateway.crash(w.chance(0.3))
	}
	command := p.openAs("", pick(w, "", previous), nil)
	if command.served() {
		command.fail("P9: it has taken the pool from host %s, which is still assigned", a.gateway.assignee)
	}
	if !restarts {
		return a
	}
	next := p.openAs(a.gateway.assignee, "", a)
	if !next.served() {
		next.fail("P9: it cannot resume the client of an assigned host: %s", next.status().Reason)
	}
	return next
}

// startInVain has a host that was unassigned try again, sometimes after a power cut. serve fails the run if it gets the pool.
func (p *pool) startInVain(host string) {
	w := p.w
	if w.chance(0.3) {
		for _, h := range w.hosts {
			h.powerCut()
		}
		w.startAll()
	}
	late := p.openAs(host, "", nil)
	if !late.served() && late.alive() {
		late.fail("%w: P9: it is not told that its host is unassigned: %s", ErrStuck, late.status().Reason)
	}
}

// checkAssigned follows a gateway's first assembly.
func (a *attachment) checkAssigned() {
	if host := a.gateway.assignee; host != "" && host == a.pool.unassigned {
		a.fail("P9: it serves, although host %s has been unassigned", host)
	}
}
