package rmr

import (
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	// maxExtensions bounds, in time-outs, the wait for a member that makes progress.
	maxExtensions = 12
	// maxReadErrors is how many reads a member may fail before it is dropped.
	maxReadErrors = 100
)

// leg is what the gateway knows of one member.
type leg struct {
	contact *contact
	// tenure changes when the member stops being active, and so outdates answers
	// that are on their way.
	tenure     uint64
	server     uint64 // the process that last answered as an active member, or 0
	pulse      wire.Pulse
	reads      int // in flight
	readErrors int
	speed      speed

	reason  string // why it is out
	faulty  bool   // its node is there, and its store is not usable
	joining bool
	// A member that is dropped soon after it joined waits longer each time.
	joinedAt, retryAt time.Time
	delay             time.Duration
}

func (l *leg) restarted() bool { return l.server != 0 && l.server != l.contact.link.ServerID() }

// clock measures time-outs in ticks, so that a request never reads the time, and
// a gateway that was itself stopped blames nobody.
type clock struct {
	period   time.Duration
	tick     int64
	patience int64
}

func newClock(timeout time.Duration) clock {
	period := min(timeout/10, 500*time.Millisecond)
	return clock{period: period, patience: int64(timeout/period) - 1}
}

// keepTime finds the members that sit on a request, and ends waits that are too long.
func (p *Pool) keepTime() {
	for p.sleep(p.clock.period) {
		p.clock.tick++
		for _, s := range p.io.busy {
			if s.void {
				continue
			}
			for id := range (s.out & s.owed & p.view.Active).All() {
				call, c := &s.calls[id-1], p.legs[id].contact
				if call.moved = max(call.moved, c.aheadAt(s.tick)); p.overdue(c, s.tick, call.moved) {
					p.suspect(id, fmt.Errorf("%w: it made no progress for %v", link.ErrTimeout, p.timeout))
				}
			}
		}
		p.expire()
	}
}

func (p *Pool) expire() {
	a := &p.assembly
	if limit := p.cfg.WaitTimeout; !p.assembled && limit > 0 && p.rt.Now().Sub(a.since) >= limit {
		a.expired = p.errorf("%w: %s", ErrUnavailable, a.reason)
		p.failAll(a.expired)
		p.deliver()
	}
}

func (p *Pool) overdue(c *contact, sent, moved int64) bool {
	k := &p.clock
	return k.tick-max(moved, c.progressAt) >= k.patience || k.tick-sent >= maxExtensions*k.patience
}

// suspect takes note that a request to an active member has failed. Nothing more
// is sent to it, and whatever it owes waits for the next view.
func (p *Pool) suspect(id int, cause error) {
	p.noteLoss(id, cause)
	if !p.assembled || !(p.view.Active &^ p.suspects).Has(id) {
		return
	}
	p.suspects |= wire.One(id)
	p.dismiss(id)
	p.blame(id, cause)
	if wire.CodeOf(cause) == wire.Stale {
		p.assembly.due = true
	}
	p.mon.Broadcast()
}

// noteLoss remembers a lost cache, since the member's disk may not let it record that.
func (p *Pool) noteLoss(id int, answer error) {
	if wire.CodeOf(answer) == wire.WriteFailed {
		p.lost |= wire.One(id)
	}
}

// dismiss ends a member's tenure.
func (p *Pool) dismiss(id int) {
	p.legs[id].tenure++
	for _, s := range p.io.busy {
		s.cancel(wire.One(id))
	}
}

// blame records why a member is out, and when it may try to come back. Those that
// cost clients a time-out stay away longest.
func (p *Pool) blame(id int, cause error) {
	l, now, code := &p.legs[id], p.rt.Now(), wire.CodeOf(cause)
	stalls := errors.Is(cause, link.ErrTimeout) || code == wire.Busy
	l.reason = cause.Error()
	l.faulty = stalls || code == wire.NoSpace || code == wire.WriteFailed || code == wire.ReadFailed
	first, limit := p.pace/25, p.pace/2
	switch {
	case stalls:
		first, limit = p.pace, maxExtensions*p.timeout
	case l.faulty:
		first, limit = p.pace/5, 2*p.pace
	case errors.Is(cause, rtrs.ErrDown) && p.clock.tick-l.contact.heardAt >= 4:
		limit = 6 * p.pace // it fell silent
	}
	if now.Sub(l.joinedAt) > maxExtensions*p.timeout && now.Sub(l.retryAt) > maxExtensions*p.timeout {
		l.delay = 0
	}
	l.delay = min(max(2*l.delay, first), limit)
	l.retryAt = now.Add(l.delay)
}

func (p *Pool) countReadError(id int, cause error) {
	l := &p.legs[id]
	if l.readErrors++; l.readErrors == 1 {
		p.log.Warn().Int("member", id).Err(cause).Msg("a read failed; it is tried elsewhere, and the range rewritten")
	}
	if l.readErrors < maxReadErrors {
		return
	}
	if _, err := plan.Drop(p.view, p.suspects|wire.One(id)); err == nil {
		p.suspect(id, cause)
	}
}

// welcome starts the tenure of a member that a committed view has made active.
func (p *Pool) welcome(id int) {
	l := &p.legs[id]
	l.tenure++
	l.reason, l.faulty, l.readErrors, l.joinedAt, l.speed = "", false, 0, p.rt.Now(), speed{}
	p.lost &^= wire.One(id)
	tenure := l.tenure
	over := func() bool { return l.tenure != tenure }
	p.spawn(func() {
		// A short resync should not have to wait long to be noticed.
		for wait := p.clock.period / 256; ; wait = min(2*wait, p.clock.period/16) {
			if p.view.Complete.Has(id) || l.pulse.Synced {
				wait = p.clock.period
			}
			if p.mon.Within(wait, over) {
				return
			}
			p.poll(id, false)
		}
	})
}

func (p *Pool) poll(id int, settle bool) {
	l, tenure := &p.legs[id], p.legs[id].tenure
	if !p.assembled || !(p.view.Active &^ p.suspects).Has(id) {
		return
	}
	var pulse wire.Pulse
	asked := p.clock.tick
	err := p.ask(p.target(&p.view, id), wire.OpPoll, p.view.ID,
		&wire.Poll{Gateway: p.gateway, Retire: p.io.retirable(), Settle: settle, Members: p.view.Members}, &pulse,
		func() bool { return l.tenure != tenure })
	switch {
	case l.tenure != tenure:
	case err != nil:
		p.suspect(id, err)
	default:
		p.hear(id, &pulse, asked)
		p.mon.Broadcast()
	}
}

// hear takes in what a member says of itself when it is polled or given a view.
func (p *Pool) hear(id int, pulse *wire.Pulse, asked int64) {
	l, m := &p.legs[id], &p.view.Members[id]
	if pulse.Problem != l.pulse.Problem && pulse.Problem != "" {
		p.log.Warn().Int("member", id).Str("cause", pulse.Problem).Msg("resync is held up")
	}
	l.pulse, l.server = *pulse, l.contact.link.ServerID()
	l.speed.add(p.rt.Now(), pulse.Dirty[0])
	l.contact.hear(pulse, asked, p.clock.tick)
	if m.Store == l.contact.store && m.Mark.Less(pulse.Mark) {
		m.Mark = pulse.Mark
	}
}

// speed estimates how fast a dirty map shrinks.
type speed struct {
	at        time.Time
	dirty     int64
	perSecond float64
}

func (s *speed) add(now time.Time, dirty int64) {
	seconds := now.Sub(s.at).Seconds()
	if seconds < 0.2 {
		return
	}
	if rate := float64(max(s.dirty-dirty, 0)) / seconds; s.perSecond < 1 {
		s.perSecond = rate
	} else {
		s.perSecond += (rate - s.perSecond) * seconds / (seconds + 3)
	}
	s.at, s.dirty = now, dirty
}
