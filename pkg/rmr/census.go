package rmr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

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
