package rmr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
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

func (c *contact) hear(pulse *wire.Pulse, tick int64) {
	if c.heardAt = tick; pulse.Progress != c.progress {
		c.progress, c.progressAt = pulse.Progress, tick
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
	start := p.clock.tick
	call := link.Call{Header: wire.Header{Op: op, Store: to.id, View: view}, Body: body, Answer: answer, Timeout: p.timeout}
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
		_, err := p.probe(to.contact, p.timeout/5, call.Abort)
		return err == nil && (to.progress != before || to.progressAt > start && !p.overdue(to.contact, start, start))
	}
	return to.link.Do(&p.mon, &call)
}

func (p *Pool) probe(c *contact, timeout time.Duration, abort func() bool) (*wire.Report, error) {
	report := new(wire.Report)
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
	c.hear(&report.Pulse, p.clock.tick)
	return report, nil
}

// survey probes contacts, and waits at most grace for them. It returns the reports
// that have come since the serial number, which it moves on, so that a slow
// member's answer counts in the next round.
func (p *Pool) survey(contacts []*contact, since *uint64, grace time.Duration) []*wire.Report {
	for _, c := range contacts {
		if c.probing {
			continue
		}
		c.probing = true
		p.spawn(func() {
			c.report, c.err = p.probe(c, p.timeout, func() bool { return p.err != nil })
			p.serial++
			c.probing, c.answered = false, p.serial
		})
	}
	p.mon.Within(grace, func() bool { return !slices.ContainsFunc(contacts, func(c *contact) bool { return c.probing }) })
	reports := make([]*wire.Report, len(contacts))
	for i, c := range contacts {
		if c.answered > *since {
			reports[i] = c.report
		}
	}
	*since = p.serial
	pool := cmp.Or(p.shape.Pool, meantPool(contacts, reports), p.news.pool)
	for i, r := range reports {
		if c := contacts[i]; r != nil && !pool.IsZero() && r.Shape.Pool != pool && !r.State.View.ID.IsZero() {
			reports[i], c.report = nil, nil
			c.err = wire.Refuse(wire.NoStore, "its store belongs to another pool of this name, %s, not to %s", r.Shape.Pool, pool)
		}
	}
	// Of two equal copies of a store, the one at the recorded address is the original.
	for i, c := range contacts {
		if r := reports[i]; r != nil && sameNode(c.link.Addr(), r.State.View.Members[r.State.View.Find(r.Store)].Addr) {
			for j, other := range reports {
				if j != i && other != nil && other.Store == r.Store && other.Mark() == r.Mark() {
					reports[j] = nil
				}
			}
		}
	}
	return reports
}

// meantPool returns the one pool that the named contacts hold, or that most of
// them do, or else zero.
func meantPool(contacts []*contact, reports []*wire.Report) wire.ID {
	var pools []wire.ID
	named := 0
	for i, c := range contacts {
		if !c.named {
			continue
		}
		if named++; reports[i] != nil && !reports[i].State.View.ID.IsZero() {
			pools = append(pools, reports[i].Shape.Pool)
		}
	}
	for _, pool := range pools {
		others := slices.DeleteFunc(slices.Clone(pools), func(other wire.ID) bool { return other == pool })
		if len(others) == 0 || 2*(len(pools)-len(others)) > named {
			return pool
		}
	}
	return wire.ID{}
}

// census surveys all contacts, and those that they lead to. It returns the
// contacts that the census's indexes refer to.
func (p *Pool) census(since *uint64, grace time.Duration) (plan.Census, []*contact, error) {
	for rounds := 0; ; rounds++ {
		contacts, again := p.contacts, *since
		c, err := plan.TakeCensus(p.survey(contacts, since, grace), &p.view)
		if errors.Is(err, plan.ErrNoView) {
			err = fmt.Errorf("%w: %s", err, troubles(contacts))
		}
		if err != nil {
			return c, nil, err
		}
		p.identify(&c, contacts, c.View.All())
		if len(p.contacts) == len(contacts) || rounds == wire.MaxMembers {
			return c, contacts, nil
		}
		*since = again
	}
}

// identify records where the members in ids are, or why they are not there, and
// dials the recorded addresses of those that nothing else leads to.
func (p *Pool) identify(c *plan.Census, contacts []*contact, ids wire.Set) {
	for id := range (ids & c.Present).All() {
		l, report := &p.legs[id], c.Reports[id]
		l.contact, l.pulse = contacts[c.Index[id]], report.Pulse
		l.contact.store = report.Store
		if !c.Trusted.Has(id) && !report.State.View.ID.IsZero() {
			l.reason = "its store is older than it once was, or was left out of a recovery; every chunk will be compared"
		}
	}
	for id := range (ids &^ c.Present).All() {
		l, m := &p.legs[id], &c.View.Members[id]
		if known := l.contact; known == nil || known.store != m.Store || known.report != nil || wire.CodeOf(known.err) == wire.NoStore {
			l.contact = p.contactNear(m.Addr)
		}
		if l.contact != nil {
			l.reason, l.faulty = l.contact.trouble()
		}
	}
}

// contactNear prefers an address that the user gave for the same node, since
// that may name a source or a transport.
func (p *Pool) contactNear(addr string) *contact {
	if i := slices.IndexFunc(p.contacts, func(c *contact) bool { return sameNode(c.link.Addr(), addr) }); i >= 0 {
		return p.contacts[i]
	}
	c, _ := p.contact(addr) // an address that cannot be dialled leaves the member absent
	return c
}

// trouble says why a contact has not led to the member that should be there.
func (c *contact) trouble() (why string, faulty bool) {
	if c.err != nil {
		_, answered := errors.AsType[*wire.Refusal](c.err)
		return c.err.Error(), answered
	}
	switch {
	case c.probing:
		return "no answer yet", false
	case c.report.State.View.ID.IsZero():
		return "its store was never finished; run create again, or replace the member", true
	}
	return "the store there is not this member's", true
}

func troubles(contacts []*contact) (all string) {
	for i, c := range contacts {
		if i > 0 {
			all += "; "
		}
		why, _ := c.trouble()
		if addr := c.link.Addr(); !strings.Contains(why, addr) {
			all += addr + ": "
		}
		all += why
	}
	return all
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

// sameNode reports whether two lists of paths have a host and port in common.
func sameNode(a, b string) bool {
	if a == b {
		return true
	}
	as, _ := rtrs.ParsePaths(a)
	bs, _ := rtrs.ParsePaths(b)
	return slices.ContainsFunc(as, func(x rtrs.Addr) bool {
		return slices.ContainsFunc(bs, func(y rtrs.Addr) bool { return x.Host == y.Host && x.Port == y.Port })
	})
}
