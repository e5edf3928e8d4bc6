package rmr

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// contact is an address at which a store may be. Which member that is, only the
// store's own identity says.
type contact struct {
	link  *link.Link
	store wire.ID // the last one seen there
	held  bool
	named bool // by the user

	probing  bool
	answered uint64 // the pool's serial number when the last probe ended
	report   *wire.Report
	err      error

	progress            uint64
	progressAt, heardAt int64 // ticks
	// The last tick in which it answered the data path, and when the oldest of those requests was sent.
	answeredAt, oldestAnswered int64
}

func (c *contact) noteAnswer(sent, tick int64) {
	if tick != c.answeredAt || sent < c.oldestAnswered {
		c.answeredAt, c.oldestAnswered = tick, sent
	}
}

// aheadAt returns when the member last answered a request that was ahead of one
// sent at the given tick. A slow link that works through a backlog shows so, and
// a member that answers only later requests does not.
func (c *contact) aheadAt(sent int64) int64 {
	if c.oldestAnswered > sent {
		return sent
	}
	return max(sent, c.answeredAt)
}

// hear dates progress by the question, since an answer that comes late is old news.
func (c *contact) hear(pulse *wire.Pulse, asked, tick int64) {
	if c.heardAt = tick; pulse.Progress != c.progress {
		c.progress, c.progressAt = pulse.Progress, max(c.progressAt, asked)
	}
}

// contact returns the contact at addr, which it dials if it is new.
func (p *Pool) contact(addr string) (*contact, error) {
	if i := slices.IndexFunc(p.contacts, func(c *contact) bool { return c.link.Addr() == addr }); i >= 0 {
		return p.contacts[i], nil
	}
	if p.err != nil {
		return nil, p.err
	}
	l, err := p.client.dialer.Get(addr)
	if err != nil {
		return nil, err
	}
	c := &contact{link: l, err: rtrs.ErrConnecting}
	p.contacts = append(slices.Clip(p.contacts), c)
	return c, nil
}

// forget hangs up on a contact, unless it leads to a member.
func (p *Pool) forget(c *contact) {
	if !slices.Contains(p.contacts, c) || p.err != nil || slices.ContainsFunc(p.legs[:], func(l leg) bool { return l.contact == c }) {
		return
	}
	p.contacts = slices.DeleteFunc(slices.Clone(p.contacts), func(other *contact) bool { return other == c })
	p.spawn(func() {
		p.release(c)
		p.mon.Unlock()
		defer p.mon.Lock()
		c.link.Put()
	})
}

// target is a store, and the way to it.
type target struct {
	*contact
	id wire.ID
}

func (p *Pool) target(v *wire.View, id int) target {
	return target{p.legs[id].contact, v.Members[id].Store}
}

// ask makes a control call. It waits beyond the time-out while the member
// makes progress, and no longer than until abort, which may be nil, is true.
func (p *Pool) ask(to target, op wire.Op, view wire.ViewID, body, answer wire.Message, abort func() bool) error {
	start, forProbe := p.clock.tick, p.timeout/5 // asking for its progress is part of the time-out
	call := link.Call{Header: wire.Header{Op: op, Store: to.id, View: view}, Body: body, Answer: answer, Timeout: p.timeout - forProbe}
	call.Abort = func() bool { return p.err != nil || abort != nil && abort() }
	extensions := 0
	call.Extend = func() bool {
		if extensions++; extensions >= maxExtensions {
			return false
		}
		if at := to.aheadAt(start); at > start+1 && p.clock.tick-at < p.clock.patience {
			return true // a probe would queue up too
		}
		before := to.progress
		_, err := p.probe(to.contact, forProbe, call.Abort)
		return err == nil && (to.progress != before || to.progressAt > start && !p.overdue(to.contact, start, start))
	}
	return to.link.Do(&p.mon, &call)
}

func (p *Pool) probe(c *contact, timeout time.Duration, abort func() bool) (*wire.Report, error) {
	report, asked := new(wire.Report), p.clock.tick
	err := c.link.Do(&p.mon, &link.Call{
		Header: wire.Header{Op: wire.OpProbe}, Body: &wire.Probe{Name: p.cfg.Name, Gateway: p.gateway}, Answer: report,
		Timeout: timeout, Abort: abort,
	})
	switch {
	case err != nil:
		return nil, err
	case report.MinVersion > wire.Version || report.MaxVersion < wire.Version:
		return nil, wire.Refuse(wire.Unsupported, "the member speaks protocol versions %d to %d, and this gateway %d",
			report.MinVersion, report.MaxVersion, wire.Version)
	}
	c.hear(&report.Pulse, asked, p.clock.tick)
	return report, nil
}

// release lets other gateways have the contacts' stores at once.
func (p *Pool) release(contacts ...*contact) {
	left := 0
	for _, c := range contacts {
		if !c.held {
			continue
		}
		c.held = false
		left++
		p.spawn(func() {
			// If this fails, the hold lapses by itself.
			_ = c.link.Do(&p.mon, &link.Call{
				Header: wire.Header{Op: wire.OpRelease, Store: c.store}, Body: &wire.Grant{Gateway: p.gateway}, Timeout: p.pace / 5,
			})
			left--
		})
	}
	p.mon.Until(func() bool { return left == 0 })
}
