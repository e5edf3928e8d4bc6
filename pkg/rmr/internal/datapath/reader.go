package datapath

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/latency"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Reads stay with one member for a run, since a batch then costs one system call,
// unless it falls behind the others.
const (
	readRun   = 256
	readSlack = 32
)

// reader spreads reads over the members that answer quickly. It times one read at a time
// on each member, which under load is about one in a batch.
type reader struct {
	current int
	runLeft int // in reads, and in blocks of 4 KiB

	members [wire.MaxMembers + 1]readLoad
	ranking latency.Ranking
	// lastSample stands in for the present, so that picking a member reads no clock.
	lastSample time.Time
}

// readLoad is what the reader knows of one member, beside its latency.
type readLoad struct {
	inFlight   int
	timed      stopwatch
	longInARow int
	lastSample time.Time
}

// stopwatch times one call.
type stopwatch struct {
	call  *call // nil while it is free
	since time.Time
}

func (r *reader) pick(from wire.Set, bytes int64) int {
	if knockout.Off(knockout.ReadsAvoidSlow) {
		return r.nextInRun(from, bytes)
	}
	chosen, onTrial := r.ranking.Choose(from, r.lastSample)
	if onTrial {
		return chosen.First() // the run goes on afterwards
	}
	return r.nextInRun(chosen, bytes)
}

func (r *reader) nextInRun(from wire.Set, bytes int64) int {
	idlest := 0
	for i := range wire.MaxMembers {
		id := (r.current+i)%wire.MaxMembers + 1
		if from.Has(id) && (idlest == 0 || r.members[id].inFlight < r.members[idlest].inFlight) {
			idlest = id
		}
	}
	behind := r.members[r.current].inFlight >= r.members[idlest].inFlight+readSlack
	if !from.Has(r.current) || r.runLeft <= 0 || behind {
		r.current = idlest
		r.runLeft = readRun
	}
	r.runLeft -= 1 + int(bytes>>12)
	return r.current
}

func (r *reader) sent(c *call, rt sched.Runtime) {
	m := &r.members[c.id]
	m.inFlight++
	if m.timed.call == nil {
		m.timed = stopwatch{c, rt.Now()}
	}
}

// returned follows each read that the transport gives back.
func (r *reader) returned(c *call, err error, rt sched.Runtime) {
	m := &r.members[c.id]
	m.inFlight--
	if m.timed.call != c {
		return
	}
	m.timed.call = nil
	now := rt.Now()
	r.lastSample = now
	if err != nil {
		r.ranking.NoteFailure(c.id, now)
		return
	}
	took := now.Sub(m.timed.since)
	r.ranking.Note(c.id, took, now)
	m.lastSample = now
	if plan.IsLong(took) {
		m.longInARow++
	} else {
		m.longInARow = 0
	}
}

// forget has some members measured afresh when they next serve reads.
func (r *reader) forget(ids wire.Set) {
	for id := range ids.All() {
		r.ranking.Forget(id)
		r.members[id].timed.call = nil
		r.members[id].longInARow = 0
	}
}

// ReadSpeeds returns what the reads have shown of the complete members.
func (p *Path) ReadSpeeds() (speeds plan.ReadSpeeds) {
	p.mon.Lock()
	defer p.mon.Unlock()
	now := p.rt.Now()
	for id := range p.route.View.Complete.All() {
		m := &p.reader.members[id]
		speeds[id] = plan.ReadSpeed{Latency: p.reader.ranking.Of(id), LongInARow: m.longInARow, Age: now.Sub(m.lastSample)}
	}
	return speeds
}
