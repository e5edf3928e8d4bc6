package rtrs

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// link is one running connection of a path, on the client.
type link struct {
	s    *Session
	path *path
	conn transport.Conn

	// Guarded by s.mu.
	silent  silence
	pingSeq uint64 // the ping that is being timed, or 0
	pingAt  time.Time

	// Owned by the connection's goroutine.
	batch sched.Batch
	poll  stopwatch
}

func (l *link) Receive(f transport.Frame) error {
	if f.Kind == transport.KindPong {
		l.pong(f.Seq)
		return nil
	}
	s, p := l.s, l.path
	l.poll.count(s.ep)
	s.mu.Lock()
	sl := &s.slots[f.Slot]
	if sl.link != l || sl.seq != f.Seq {
		s.mu.Unlock()
		return nil // the second answer to a request that arrived twice
	}
	r, n := sl.request, len(f.Data)
	sl.request = nil
	var err error
	switch {
	case r == nil || n == 0:
	case n > len(r.Into):
		n, err = 0, fmt.Errorf("a reply of %d bytes to a request that has room for %d", n, len(r.Into))
	case &f.Data[0] != &r.Into[0]:
		// The slot stays taken meanwhile, since f.data may be its landing buffer.
		s.mu.Unlock()
		copy(r.Into, f.Data)
		s.mu.Lock()
	}
	p.completed(l.poll.frames)
	p.answered(l.poll.now.Sub(sl.since))
	p.received += uint64(len(f.Data))
	p.inFlight--
	s.inFlight--
	out := s.vacate(f.Slot)
	s.mu.Unlock()
	flushWith(&l.batch, out)
	if r != nil {
		r.Done(f.Header, n, err, &l.batch)
	}
	return nil
}

func (l *link) Lend(f *transport.Frame, size int) []byte {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	sl := &l.s.slots[f.Slot]
	r := sl.request
	// Into may overlap Data, which half a reply must not spoil for a failover.
	if sl.link != l || sl.seq != f.Seq || r == nil || size > len(r.Into) || len(r.Data) > 0 {
		return nil
	}
	return r.Into[:size]
}

func (l *link) Drained() {
	l.poll.frames = 0
	l.batch.Flush()
}

func (l *link) pong(seq uint64) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	switch p := l.path; {
	case seq == 0: // the server's time-outs may be shorter than ours
		l.ping(&l.batch)
	case seq == l.pingSeq:
		p.roundTrip += (l.s.ep.rt.Now().Sub(l.pingAt) - p.roundTrip) / 4
		l.pingSeq = 0
	case seq > l.pingSeq: // the timed one was dropped
		l.pingSeq = 0
	}
}

// tick sends heartbeats and gives up silent paths.
func (s *Session) tick() {
	var b sched.Batch
	defer b.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	pulse := s.ep.pulse
	s.ticker.Reset(pulse.tick)
	for _, p := range s.paths {
		p.silent = 0
		for _, l := range p.links {
			p.silent = max(p.silent, l.silent.observe(l.conn))
			l.ping(&b)
		}
	}
	another := slices.ContainsFunc(s.paths, func(p *path) bool { return p.up() && pulse.answers(p.silent) })
	for _, p := range s.paths {
		if err := pulse.verdict(p.silent, another); err != nil {
			p.drop(err)
		}
	}
}

// The methods below need s.mu.

func (l *link) ping(b *sched.Batch) {
	s := l.s
	s.seq++
	f := transport.Frame{Kind: transport.KindPing, Seq: s.seq}
	if s.inFlight == 0 {
		f.Flags = transport.FlagSettled
	}
	if l.pingSeq == 0 {
		l.pingSeq, l.pingAt = s.seq, s.ep.rt.Now()
	}
	l.conn.Send(f)
	b.Add(l.conn)
}

// carry runs an attached link to its end, without s.mu meanwhile, and then
// moves its requests to other paths, or fails them if there is none.
func (l *link) carry() {
	s, p := l.s, l.path
	s.mu.Unlock()
	err := l.conn.Run(l)
	l.Drained()
	s.mu.Lock()
	if slices.Contains(p.links, l) {
		p.drop(err)
	}
	s.mu.Unlock()
	l.conn.Release()
	s.mu.Lock()
	for i := range s.slots {
		if s.slots[i].link == l {
			l.evict(i)
		}
	}
	s.unreleased--
	s.mu.Broadcast()
	s.mu.Unlock()
	l.batch.Flush()
	s.mu.Lock()
}

// evict can tell from s.cause whether the link's incarnation lives, because the
// next one does not start until every old link is through here.
func (l *link) evict(slot int) {
	s, sl := l.s, &l.s.slots[slot]
	l.path.inFlight--
	if sl.canceled && sl.request != nil {
		s.finish(sl.request, ErrCanceled)
		sl.request = nil
	}
	if s.cause == nil {
		l.path.failovers++
		l.batch.Add(s.transmit(slot, transport.FlagMoved))
		return
	}
	if sl.request != nil {
		s.finish(sl.request, s.downErr)
	}
	s.inFlight--
	s.vacate(slot)
}
