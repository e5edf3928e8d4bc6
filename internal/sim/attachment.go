package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// attachment is a pool that a gateway has opened, with the client that uses it.
type attachment struct {
	w       *world
	pool    *pool
	gateway *gateway
	open    *rmr.Pool
	name    string
	number  int // among the pool's attachments, from 1
	// device is the number of the attachment with which its client began.
	device int
	role   role
	// claimed says that it is migratable and has had a request. noteFlushed makes durable what it had
	// acknowledged when it was asked for the pool.
	claimed     bool
	noteFlushed func()

	assembled      bool
	serving, ended bool
	deviceFailed   bool // it ended before its gateway, and its client has seen that
	closers        int  // calls of Close under way
	rollbacks      int  // calls of Rollback under way
	size           int64

	inFlight, changing, succeeded int
	lastAnswer                    time.Duration
}

// attach opens a pool. If resumes is not nil, it takes over that one's client.
func (g *gateway) attach(p *pool, resumes *attachment, r role) *attachment {
	return g.attachWith(p, resumes, r, turn{})
}

func (g *gateway) attachWith(p *pool, resumes *attachment, r role, last turn) *attachment {
	w := g.w
	a := &attachment{w: w, pool: p, gateway: g, name: g.name, role: r, number: len(p.attachments) + 1}
	if len(w.pools) > 1 {
		a.name += "/" + p.name
	}
	a.device = a.number
	if resumes != nil {
		a.device = resumes.device
	}
	w.note("start %s, resuming: %v, %s", a.name, a.resumed(), r)
	cfg := rmr.PoolConfig{Name: p.name, Takeover: r == takeover, Resumed: a.resumed(), WaitTimeout: w.plan.waitTimeout, OnChange: a.changed}
	cfg.KeepSlowMembers = w.plan.keepSlow
	if w.plan.severalHosts {
		cfg.Attachment = uint64(a.device)
		cfg.Standby = r == standby
		cfg.Migratable = r == migratable
		cfg.OnHandOver = a.beginHandOver
		cfg.Timeline = last.timeline
		cfg.HasClients = func() bool { return last.hasClients }
		cfg.Assignee = cmp.Or(g.assignee, p.assignee)
		cfg.Evict = g.evict
	}
	for _, i := range w.rng.Perm(len(w.hosts)) {
		cfg.Members = append(cfg.Members, w.hosts[i].paths())
	}
	var err error
	w.rt.Uninterrupted(func() { a.open, err = g.client.Open(cfg) })
	if err != nil {
		panic(fmt.Sprintf("%s cannot open its pool: %v", a.name, err))
	}
	p.attachments = append(p.attachments, a)
	g.attachments = append(g.attachments, a)
	w.spawn(a.run)
	return a
}

func (a *attachment) resumed() bool { return a.device != a.number }

func (a *attachment) alive() bool { return a != nil && !a.gateway.dead && !a.ended }

func (a *attachment) sectors() int { return int(a.size / sectorSize) }

func (a *attachment) status() (status rmr.Status) {
	a.w.rt.Uninterrupted(func() { status = a.open.Status() })
	return status
}

func (a *attachment) fail(format string, args ...any) {
	a.pool.fail("%s: %w", a.gateway.name, fmt.Errorf(format, args...))
}

func (a *attachment) run() {
	if a.awaitPool() {
		a.serve()
	}
	why := a.open.Ended(context.Background())
	a.explain(why)
	a.endHandOver(why)
	a.ended = true
	a.w.wake()
	a.deviceFailed = !a.gateway.dead
	_ = a.close() // it has ended, so there is nothing to flush
	a.w.until(func() bool { return a.closers == 0 })
	a.gateway.forget(a)
}

// awaitPool reports whether the pool has come to serve. Some clients do not wait for the index of its
// snapshots, as a device does not that is resumed.
func (a *attachment) awaitPool() bool {
	ctx := context.Background()
	if !a.pool.album.begun || a.w.chance(0.5) {
		return a.open.Wait(ctx) == nil
	}
	ended := false
	a.w.spawn(func() {
		_ = a.open.Ended(ctx) // run asks why
		ended = true
	})
	a.w.until(func() bool { return ended || a.assembled })
	return a.assembled
}

// serve gives the pool to its client, unless a later gateway has done so already.
func (a *attachment) serve() {
	p := a.pool
	if r := p.recovery; r != nil && !a.resumed() {
		judged := r.judge(a)
		if !judged {
			return
		}
	}
	if a.gateway.dead || p.current != nil && p.current.epoch() >= a.epoch() {
		return
	}
	a.checkAssigned()
	if a.resumed() && p.current.device != a.device {
		a.fail("P2: it has resumed a client, although %s has served another since", p.current.name)
	}
	a.w.note("%s serves", a.name)
	a.w.count("gateways that served")
	p.current = a
	a.serving = true
	a.size = a.status().Size
	p.oracle.attach(!a.resumed())
	a.burst()
	a.w.wake()
}

// epoch tells which of two gateways assembled last, since news of that can be late.
func (a *attachment) epoch() (epoch uint64) {
	_, _ = fmt.Sscanf(a.status().View, "%d.", &epoch) // without a view it is 0
	return epoch
}

func (a *attachment) changed(status rmr.Status) {
	if !a.assembled && (status.State == rmr.Healthy || status.State == rmr.Degraded) {
		a.assembled = true
		a.w.wake()
	}
	out := slices.IndexFunc(status.Members, func(m rmr.MemberStatus) bool {
		return m.State != rmr.MemberNormal && m.State != rmr.MemberSyncing
	})
	if out < 0 {
		// A member that answers its join just in time gets a time-out of its own for the next request.
		a.lastAnswer = a.w.rt.Elapsed()
		return
	}
	if a.pool.bystander {
		a.fail("%w: another pool's disk has cost it a member: %+v", ErrStuck, status.Members[out])
	}
}

func (a *attachment) close() error {
	a.closers++
	err := a.open.Close()
	a.closers--
	a.w.wake()
	return err
}

// stop closes the pool in order, which is a flush if it succeeds.
func (a *attachment) stop() {
	a.w.note("close %s", a.name)
	o := a.pool.oracle
	floors := o.floors(0, len(o.sectors))
	state := a.status().State
	served := a.pool.current == a && a.alive() && (state == rmr.Healthy || state == rmr.Degraded)
	err := a.close()
	why := a.open.Ended(context.Background())
	if served && err == nil && !a.gateway.dead && errors.Is(why, rmr.ErrClosed) {
		o.flushed(floors)
	}
	a.ended = true
}

// explainFailure is explain for a request that began at start.
func (a *attachment) explainFailure(r *rmr.Request, start time.Duration, err error) {
	if a.isRefusedForSnapshots(err) {
		return
	}
	kind, explained := a.pool.causeOf(err)
	if kind != "I/O" || explained || a.gateway.dead {
		a.explain(err)
		return
	}
	explained = a.corruptionExplains(r, start)
	if !explained || a.w.plan.victim != nil {
		a.fail("P5: an error without a cause: %w", err)
	}
}

// explain fails the run for an error that the faults so far cannot account for.
func (a *attachment) explain(err error) {
	if a.gateway.dead || errors.Is(err, rmr.ErrClosed) {
		return
	}
	kind, explained := a.pool.causeOf(err)
	a.w.count("errors: " + kind)
	if !explained || a.w.plan.victim != nil || a.pool.bystander {
		a.fail("an error without a cause: %w", err)
	}
}

func (p *pool) causeOf(err error) (kind string, explained bool) {
	contested := p.causes.rivals || len(p.attachments) > 2
	switch {
	case errors.Is(err, rmr.ErrFenced):
		return "fenced", contested || p.causes.recovered
	case errors.Is(err, rmr.ErrNotAssigned):
		return "not assigned", p.assignee == ""
	case errors.Is(err, rmr.ErrHeld):
		return "held", contested
	case errors.Is(err, rmr.ErrDataLost) && strings.Contains(err.Error(), "could not be flushed for a hand-over"):
		return "hand-over without members", true
	case errors.Is(err, rmr.ErrDataLost):
		return "data lost", p.causes.cachesLost || p.causes.recovered
	case errors.Is(err, rmr.ErrUnavailable):
		return "unavailable", p.w.plan.waitTimeout > 0
	case errors.Is(err, syscall.ENOSPC):
		return "no space", p.causes.filled
	case errors.Is(err, syscall.EIO):
		return "I/O", p.causes.ioErrors
	}
	return "unknown", false
}
