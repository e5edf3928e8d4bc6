package rtrs

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Incoming is a request at the server. It is valid until Reply, even if its
// connection or its session ends first.
type Incoming struct {
	Header []byte // a private copy
	Data   []byte // the start of Buffer
	Buffer []byte // MaxData bytes, page-aligned; the reply's data goes at its start
	Slot   int    // the permit; no two unanswered requests of a Peer share one
	Peer   *Peer

	// The rest is the slot's state, which peer.mu guards. The reply stays here
	// until the client is known to have it, in case it asks again on another path.
	peer   *Peer
	busy   bool
	since  time.Time
	askers []*peerLink     // the first brought the request, the others repeated it
	reply  transport.Frame // slot and seq are set from the start
	buf    *transport.Buffer
	space  [2][MaxHeader]byte // of the request's header, and of the reply's
}

// Reply answers with a copy of header and with Buffer[:n], once b is flushed.
// b may be nil. Reply never blocks, and never calls the handler.
func (r *Incoming) Reply(header []byte, n int, b *sched.Batch) {
	p := r.peer
	if len(header) > MaxHeader || n < 0 || n > p.geo.MaxData {
		panic(fmt.Sprintf("rtrs: a reply with a header of %d bytes and %d bytes of data", len(header), n))
	}
	now := p.server.ep.rt.Now()
	var room [4]transport.Conn
	out := room[:0]
	p.mu.Lock()
	if !r.busy {
		p.mu.Unlock()
		panic("rtrs: a request was answered twice")
	}
	r.busy = false
	first := r.askers[0].path
	first.inFlight--
	first.answered(now.Sub(r.since))
	r.reply.Header = append(r.space[1][:0], header...)
	if n > 0 {
		r.reply.Data, r.reply.Buf = r.buf.Mem[:n], r.buf
	}
	if p.Alive() {
		// Any of them may be the late copy from a dead path, so all get the answer.
		for _, l := range r.askers {
			l.answer(r)
			out = append(out, l.conn)
		}
	} else {
		p.server.promised.Add(-p.bufferSize())
	}
	if n == 0 || !p.Alive() {
		r.forget()
	}
	clear(r.askers)
	p.mu.Unlock()
	for _, c := range out {
		b.Add(c)
	}
}

// forget lets go of the buffer.
func (r *Incoming) forget() {
	if r.buf != nil {
		r.buf.Drop()
		r.buf, r.reply.Buf, r.reply.Data = nil, nil, nil
	}
}

// peerLink is one connection of a session, on the server.
type peerLink struct {
	peer *Peer
	path *peerPath
	conn transport.Conn

	// Guarded by server.mu.
	running  bool
	silent   silence
	unpinged int // ticks

	pinged atomic.Bool // since the last tick
	gone   atomic.Bool

	// Owned by the connection's goroutine.
	batch sched.Batch
	poll  stopwatch
}

func (l *peerLink) serve() error {
	s := l.peer.server
	s.mu.Lock()
	l.running = true
	s.mu.Unlock()
	s.ep.log.Debug().Str("path", l.path.name).Msg("client connection is up")
	defer l.gone.Store(true)
	defer l.Drained()
	return l.conn.Run(l)
}

func (l *peerLink) Receive(f transport.Frame) error {
	p := l.peer
	if f.Kind == transport.KindPing {
		l.pong(&f)
		return nil
	}
	l.poll.count(p.server.ep)
	p.mu.Lock()
	r, err := l.sort(&f)
	p.mu.Unlock()
	if r == nil {
		f.Buf.Drop()
		return err
	}
	p.server.handler(r, &l.batch)
	return nil
}

// sort returns the request if it is new. It needs peer.mu.
func (l *peerLink) sort(f *transport.Frame) (*Incoming, error) {
	p, pp := l.peer, l.path
	if !p.Alive() {
		return nil, ErrClosed
	}
	pp.completed(l.poll.frames)
	pp.requests++
	pp.received += uint64(len(f.Data))
	if f.Flags&transport.FlagMoved != 0 {
		pp.failovers++
	}
	r := p.slots[f.Slot]
	if r == nil {
		r = &Incoming{peer: p, reply: transport.Frame{Kind: transport.KindReply, Slot: f.Slot}}
		p.slots[f.Slot] = r
	}
	switch {
	case f.Seq < r.reply.Seq:
		return nil, nil
	case f.Seq == r.reply.Seq && r.busy:
		if !slices.Contains(r.askers, l) {
			r.askers = append(r.liveAskers(), l)
		}
		return nil, nil
	case r.busy:
		return nil, fmt.Errorf("%w: permit %d was used again before its answer", transport.ErrProtocol, f.Slot)
	case f.Seq > r.reply.Seq:
		r.forget()
		r.reply.Seq, r.reply.Header = f.Seq, nil
		if f.Flags&transport.FlagVoid == 0 {
			r.begin(l, f)
			return r, nil
		}
	}
	l.answer(r)
	l.batch.Add(l.conn)
	return nil, nil
}

// liveAskers bounds the list when paths come and go under a slow handler.
func (r *Incoming) liveAskers() []*peerLink {
	repeaters := slices.DeleteFunc(r.askers[1:], func(l *peerLink) bool { return l.gone.Load() })
	return r.askers[:1+len(repeaters)]
}

func (r *Incoming) begin(l *peerLink, f *transport.Frame) {
	r.Header = append(r.space[0][:0], f.Header...)
	r.Data, r.Buffer, r.Slot, r.Peer = f.Data, f.Buf.Mem, f.Slot, l.peer
	r.busy, r.since, r.buf = true, l.poll.now, f.Buf
	r.askers = append(r.askers[:0], l)
	l.path.inFlight++
}

// answer needs peer.mu.
func (l *peerLink) answer(r *Incoming) {
	l.path.sent += uint64(len(r.reply.Data))
	l.conn.Send(r.reply)
}

func (l *peerLink) Drained() {
	l.poll.frames = 0
	l.batch.Flush()
}

func (l *peerLink) pong(ping *transport.Frame) {
	l.pinged.Store(true)
	l.conn.Send(transport.Frame{Kind: transport.KindPong, Seq: ping.Seq})
	l.batch.Add(l.conn)
	if ping.Flags&transport.FlagSettled == 0 {
		return
	}
	l.peer.mu.Lock()
	defer l.peer.mu.Unlock()
	for _, r := range l.peer.slots {
		if r != nil && !r.busy && r.reply.Seq < ping.Seq {
			r.forget()
		}
	}
}

// tick returns the link's silence. It needs server.mu.
func (l *peerLink) tick(trim bool, b *sched.Batch) int {
	// A busy handler may keep pings unread, and the client must hear from us still.
	if l.unpinged++; l.pinged.Swap(false) {
		l.unpinged = 0
	} else if l.unpinged > 1 {
		l.conn.Send(transport.Frame{Kind: transport.KindPong})
		b.Add(l.conn)
	}
	if t, ok := l.conn.(transport.Trimmer); ok && trim {
		t.Trim()
	}
	return l.silent.observe(l.conn)
}
