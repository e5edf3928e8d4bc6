package sim

// These scenarios judge promise P8. They run without other faults, so they know who must serve, and by when.

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// stage lets cuts take effect, and nothing else go wrong, until the function that it returns is called.
func (w *world) stage() (end func()) {
	usual := w.plan.weather
	w.plan.weather = weather{}
	w.stormy = true
	return func() {
		w.converge()
		w.plan.weather = usual
	}
}

// isolate loses all of a gateway's traffic for a while.
func (g *gateway) isolate(d time.Duration) {
	w := g.w
	w.note("isolate %s for %v", g.name, d)
	lose := rtrs.MemFate{Lose: true}
	until := w.rt.Elapsed() + d
	w.cuts = append(w.cuts, cut{from: g.name, fate: lose, until: until}, cut{to: g.name, fate: lose, until: until})
}

// expectToStay demands that a gateway keeps the pool for a while.
func (a *attachment) expectToStay(d time.Duration, while string) {
	a.w.load()
	a.w.rt.Sleep(d)
	if a.pool.current != a || !a.alive() {
		a.fail("P8: it has lost the pool to %s, %s", a.pool.current.name, while)
	}
}

// awaitSuccessor demands that another gateway serves in time.
func (a *attachment) awaitSuccessor(limit time.Duration, after string) {
	inTime := a.w.within(limit, func() bool { return a.pool.current != a || a.w.failed() })
	if !inTime {
		a.fail("P8: no other gateway serves %v after %s: %s", limit, after, a.pool.newest().status().Reason)
	}
}

// readBack writes durably, and checks the whole pool.
func (a *attachment) readBack() {
	a.read(0, a.sectors())
	a.write(a.w.rng.IntN(hotSectors), 1, true)
	a.drain(10 * time.Second)
}

// failOver has standbys wait while the holder lives, and take the pool when it does not.
func (w *world) failOver() {
	defer w.stage()()
	w.count("scenarios: failover")
	p := w.pools[0]
	if w.chance(0.3) {
		p.current.leaveToStrandedStandby()
	}
	holder := p.current
	standbys := pick(w, 1, 1, 2, 3)
	for range standbys {
		p.openElsewhere(standby)
	}
	if w.chance(0.5) {
		h := pick(w, w.hosts...)
		h.stop()
		w.until(func() bool { return h.proc == nil })
		w.startAll()
	}
	holder.expectToStay(12*time.Second, "although its members heard from it")

	limit, cause := holder.depart()
	if standbys > 1 {
		limit += 5 * time.Second // they may get in each other's way
	}
	holder.awaitSuccessor(limit, cause)
	successor := p.current
	successor.readBack()
	for range 2 {
		holder.gateway.isolate(w.span(7 * time.Second))
		successor.expectToStay(8*time.Second, "while the old holder came and went")
	}
	if holder.gateway.dead && !w.failed() {
		w.calm()
		holder.resumeInVain()
	}
}

// leaveToStrandedStandby stops the holder. A standby gets one member's grant, and then reaches no other member.
// It must let go of that one, so that a second standby need not wait for the time-out.
func (a *attachment) leaveToStrandedStandby() {
	w := a.w
	p := a.pool
	near := w.hosts[0]
	a.stop()
	w.rt.Sleep(100 * time.Millisecond)
	stranded := p.openElsewhere(standby)
	hinder := func(fate rtrs.MemFate) {
		w.cuts = nil
		for _, h := range w.hostsBut(near) {
			w.cuts = append(w.cuts, cut{from: stranded.gateway.name, to: h.name, fate: fate, until: w.rt.Elapsed() + time.Minute})
		}
	}
	hinder(rtrs.MemFate{Delay: 15 * time.Millisecond})
	for began := w.rt.Elapsed(); p.storeOn(near).info().Holder == "" && w.rt.Elapsed()-began < time.Second; {
		w.rt.Sleep(time.Millisecond)
	}
	hinder(rtrs.MemFate{Break: true})
	w.rt.Sleep(100 * time.Millisecond)
	second := p.openElsewhere(standby)
	a.awaitSuccessor(4*time.Second, "another standby's failed attempt")
	for _, loser := range []*attachment{stranded, second} {
		if loser != p.current {
			loser.gateway.crash(false)
		}
	}
	w.cuts = nil
	p.current.awaitHealthy()
}

// depart ends a holder's service in some way, and returns how soon a standby must serve.
func (a *attachment) depart() (limit time.Duration, cause string) {
	w := a.w
	switch w.rng.IntN(5) {
	case 0:
		a.stop()
		return time.Second, "an orderly stop"
	case 1:
		a.gateway.crash(false)
		return 3 * time.Second, "a kill"
	case 2:
		a.gateway.isolate(12 * time.Second)
		return 10 * time.Second, "a partition"
	case 3:
		if survivesAnyLoss(a.status()) {
			a.gateway.crash(true)
			pick(w, w.hosts...).powerCut()
			return 10 * time.Second, "the loss of a node with its gateway"
		}
	}
	a.gateway.crash(true)
	return 10 * time.Second, "a freeze"
}

// survivesAnyLoss reports whether a pool can start without any one of its members.
func survivesAnyLoss(s rmr.Status) bool {
	copies := len(dataMembers(s))
	hasWitness := copies < len(s.Members)
	return s.State == rmr.Healthy && s.MinCopies < copies && (s.MinCopies > 1 || hasWitness)
}

// resumeInVain brings back a client that has missed another's writes. serve fails the run if it gets the pool.
func (a *attachment) resumeInVain() {
	w := a.w
	w.count("clients that return after a failover")
	for _, other := range a.pool.attachments {
		other.gateway.crash(false)
	}
	w.startAll()
	late := w.newGateway(a.gateway.machine).attach(a.pool, a, sole)
	w.poll(20*time.Second, func() bool { return !late.alive() })
}

// moveThereAndBack hands the pool over twice.
func (w *world) moveThereAndBack() {
	defer w.stage()()
	w.count("scenarios: migration")
	p := w.pools[0]
	holder := p.current
	next := p.openElsewhere(migratable)
	w.rt.Sleep(time.Second)
	if w.chance(0.3) {
		holder.gateway.isolate(8 * time.Second)
		holder.expectToStay(25*time.Second, "which had no request")
	}
	if w.chance(0.5) {
		p.openElsewhere(standby)
	}
	w.rt.Sleep(w.span(time.Second))
	holder.moveTo(next)

	holder, next = next, p.openElsewhere(migratable)
	w.rt.Sleep(time.Second)
	if w.chance(0.5) {
		holder.moveTo(next)
		return
	}
	holder.write(0, hotSectors, false)
	holder.drain(time.Second)
	next.claim()
	w.within(time.Second, func() bool { return !holder.alive() })
	for _, h := range w.hosts {
		h.powerCut()
	}
}

func (a *attachment) moveTo(next *attachment) {
	w := a.w
	p := a.pool
	healthy := w.poll(time.Minute, func() bool { return a.status().State == rmr.Healthy })
	if !healthy {
		p.stuck("it does not heal")
		return
	}
	if w.chance(0.7) { // so that a standby has time to come in between
		w.cuts = append(w.cuts, cut{from: next.gateway.name, fate: rtrs.MemFate{Delay: 15 * time.Millisecond}, until: w.rt.Elapsed() + time.Second})
	}
	fetched := p.fetchedBytes()
	a.burst()
	w.rt.Sleep(w.span(20 * time.Millisecond))
	next.claim()
	a.awaitSuccessor(500*time.Millisecond, "a request to a migratable one")
	if p.current != next {
		a.fail("P8: it has handed the pool to %s, and %s has asked", p.current.name, next.name)
	}
	w.rt.Sleep(time.Second)
	if more := p.fetchedBytes() - fetched; more != 0 || next.status().State != rmr.Healthy {
		a.fail("P8: its hand-over has cost a resync of %d bytes: %+v", more, next.status())
	}
}

func (p *pool) fetchedBytes() (total int64) {
	for _, h := range p.w.hosts {
		total += p.storeOn(h).info().SyncedBytes
	}
	return total
}

// startWithAnyTwo cuts the power again and again, and each time starts only some of two members and their
// witness. Whenever that makes the pool serve, the oracle checks all of it.
func (w *world) startWithAnyTwo() {
	p := w.pools[0]
	if status := p.current.status(); len(status.Members) != 3 || status.MinCopies != 1 {
		return
	}
	defer w.stage()()
	w.count("scenarios: any two of three")
	healthy := w.chance(0.7)
	if !healthy {
		p.current.raceForWitness()
	}
	for round := 0; round < 4 && !w.failed(); round++ {
		if a := p.current; a.alive() && w.chance(0.5) {
			a.loseMember()
			healthy = false
		}
		up := p.restartWithSome()
		a := w.newGateway("").attach(p, nil, sole)
		served := w.within(3*time.Second, func() bool { return p.current == a })
		hasBothMembers := slices.Contains(up, w.hosts[0]) && slices.Contains(up, w.hosts[1])
		if !served && (hasBothMembers || healthy && len(up) == 2) {
			a.fail("P8: it does not start with two of three: %s", a.status().Reason)
		}
		if served {
			w.count("starts with two of three")
			if w.chance(0.5) {
				w.hosts[2].powerCut() // before it can be given any view in the background
			}
			a.readBack()
			healthy = false
		}
	}
}

// raceForWitness leaves a gateway with one member, and gives a rival the other. The rival reaches the witness first.
func (a *attachment) raceForWitness() {
	w := a.w
	until := w.rt.Elapsed() + 5*time.Second
	w.cuts = append(w.cuts,
		cut{from: a.gateway.name, to: w.hosts[1].name, fate: rtrs.MemFate{Break: true}, until: until},
		cut{from: a.gateway.name, to: w.hosts[2].name, fate: rtrs.MemFate{Delay: 2 * time.Second}, until: until})
	rival := a.pool.openElsewhere(takeover)
	w.cuts = append(w.cuts, cut{from: rival.gateway.name, to: w.hosts[0].name, fate: rtrs.MemFate{Break: true}, until: until})
	w.within(2*time.Second, func() bool { return a.doomed() })
	a.write(0, hotSectors, true)
	a.drain(4 * time.Second)
}

// loseMember has a member die under load, sometimes while the witness is out of reach.
func (a *attachment) loseMember() {
	w := a.w
	if w.chance(0.5) {
		w.cuts = append(w.cuts, cut{from: a.gateway.name, to: w.hosts[2].name, fate: rtrs.MemFate{Lose: true}, until: w.rt.Elapsed() + time.Minute})
	}
	w.hosts[w.rng.IntN(2)].kill(false)
	a.write(0, hotSectors, true)
	a.drain(2 * time.Second)
}

// restartWithSome cuts all power, and returns the one or two hosts that it then starts.
func (p *pool) restartWithSome() (up []*host) {
	w := p.w
	for _, g := range w.gateways {
		g.crash(false)
	}
	for _, h := range w.hosts {
		h.powerCut()
	}
	for _, i := range w.rng.Perm(3)[:pick(w, 1, 2, 2)] {
		up = append(up, w.hosts[i])
		w.hosts[i].start()
	}
	w.rt.Sleep(100 * time.Millisecond)
	return up
}
