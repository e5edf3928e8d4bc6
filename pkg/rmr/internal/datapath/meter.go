package datapath

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// meter measures, round by round, how long each member takes over writes and flushes.
// It reads the clock only when a member starts or stops being busy, and for the one call
// at a time that it times on each. Under load that is about once in a batch.
type meter struct {
	roundBegan time.Time
	members    [wire.MaxMembers + 1]writeLoad
}

// writeLoad is what the meter knows of one member.
type writeLoad struct {
	inFlight  int
	busySince time.Time
	timed     stopwatch
	effort    plan.Effort // in this round
}

// isMetered leaves zeroings out, since sound disks differ widely in what those cost.
func (s *slot) isMetered() bool {
	return s.step == stepFlush || s.step == stepChange && s.req.Op == Write
}

// sent follows the start of each step.
func (t *meter) sent(s *slot, rt sched.Runtime) {
	if !s.isMetered() {
		return
	}
	var now time.Time
	for id := range s.out.All() {
		m := &t.members[id]
		m.inFlight++
		if m.timed.call != nil {
			continue // so it is busy already
		}
		if now.IsZero() {
			now = rt.Now()
		}
		m.timed = stopwatch{&s.calls[id-1], now}
		if m.inFlight == 1 {
			m.busySince = now
		}
	}
}

// returned follows each call that the transport gives back.
func (t *meter) returned(c *call, rt sched.Runtime) {
	if !c.slot.isMetered() {
		return
	}
	m := &t.members[c.id]
	m.inFlight--
	if m.inFlight > 0 && m.timed.call != c {
		return
	}
	now := rt.Now()
	if m.inFlight == 0 {
		m.effort.Busy += now.Sub(m.busySince)
	}
	if m.timed.call != c {
		return
	}
	m.timed.call = nil
	if took := now.Sub(m.timed.since); plan.IsLong(took) {
		m.effort.Long += took
	}
}

// mayEndRound reports whether the round is long enough, and no member is in a stall.
func (t *meter) mayEndRound(now time.Time) bool {
	for id := range wire.Everyone.All() {
		timed := &t.members[id].timed
		if timed.call != nil && now.Sub(timed.since) >= plan.RoundLength {
			return false
		}
	}
	return now.Sub(t.roundBegan) >= plan.RoundLength
}

func (t *meter) endRound(now time.Time) plan.Round {
	round := plan.Round{Length: now.Sub(t.roundBegan)}
	t.roundBegan = now
	for id := range wire.Everyone.All() {
		m := &t.members[id]
		if m.inFlight > 0 {
			m.effort.Busy += now.Sub(m.busySince)
			m.busySince = now
		}
		round.Members[id] = m.effort
		m.effort = plan.Effort{}
	}
	return round
}

// EndRound returns what has been measured of the writes since the last round, if it is time
// for the next. The first round only starts the measuring, and its length means nothing.
func (p *Path) EndRound() (round plan.Round, ended bool) {
	p.mon.Lock()
	defer p.mon.Unlock()
	now := p.rt.Now()
	if !p.meter.mayEndRound(now) {
		return plan.Round{}, false
	}
	return p.meter.endRound(now), true
}
