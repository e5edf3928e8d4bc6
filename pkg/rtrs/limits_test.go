package rtrs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// noHeartbeats keeps heartbeats out of a test.
var noHeartbeats = Config{PathTimeout: time.Hour}

func TestLimitsRefuseAndRecover(t *testing.T) {
	for want, limits := range map[string]Limits{
		"limit of 2 sessions":    {Sessions: 2},
		"limit of 2 connections": {Connections: 2},
		"needs 256 KiB of buffers, and the server has 88 of its 600 KiB left": {Memory: 600 << 10},
	} {
		synctest.Test(t, func(t *testing.T) {
			e := newTestEndpoint(t, Config{Mem: NewMemNet(nil, nil).Host("a")})
			srv, _ := serveOn(t, e, limits, Addr{Scheme: SchemeMem})
			cfg := SessionConfig{Paths: srv.Addrs(), QueueDepth: 3, ControlDepth: 1, MaxData: 64 << 10}
			first, second := awaitPaths(t, dial(t, e, cfg)), awaitPaths(t, dial(t, e, cfg))
			third := dial(t, e, cfg)
			synctest.Wait()
			wantText(t, third.Err(), want)
			must(t, echo(1, 100).on(first).wait(t))
			second.Close()
			must(t, echo(2, 100).on(awaitPaths(t, third)).wait(t))
		})
	}
}

func TestAStuckHandlerCannotPileUpBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newTestEndpoint(t, Config{Mem: NewMemNet(nil, nil).Host("a")})
		srv, svc := serveOn(t, e, Limits{Memory: 4 * 64 << 10}, Addr{Scheme: SchemeMem})
		cfg := SessionConfig{Paths: srv.Addrs(), QueueDepth: 1, ControlDepth: 1, MaxData: 64 << 10}
		var held []*Incoming
		for id := range uint64(3) {
			s := awaitPaths(t, dial(t, e, cfg))
			heldEcho(id, 1).on(s)
			held = append(held, next(t, svc.held))
			s.Close()
			synctest.Wait()
		}
		s := dial(t, e, cfg)
		wantText(t, firstOutcome(t, s), "has 64 of its 256 KiB left")
		obey(held[0], nil)
		awaitPaths(t, s)
	})
}

func TestAThousandIdleConnections(t *testing.T) {
	var log logBook
	cfg := Config{Keys: testKeys(t), Log: log.logger(), PathTimeout: time.Hour}
	srv, _ := serveOn(t, newTestEndpoint(t, cfg), Limits{HandshakeTimeout: time.Hour}, loopback)
	before, err := tryOnce(t, cfg, srv.Addrs()[0])
	must(t, err)
	goroutines := runtime.NumGoroutine()
	for range 1000 {
		rawConn(t, srv.Addrs()[0])
	}
	after, err := tryOnce(t, cfg, srv.Addrs()[0])
	must(t, err)
	must(t, echo(1, 100).on(before).wait(t))
	must(t, echo(2, 100).on(after).wait(t))
	eventually(t, "only the newest are kept", func() bool { return runtime.NumGoroutine() < goroutines+256+20 })
	if lines := log.lines(""); len(lines) != 1 {
		t.Errorf("logged %q", lines)
	}
}

func TestTheLogCannotBeFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBook
		var r refusalLog
		e := newTestEndpoint(t, Config{Log: log.logger()})
		for range 100 {
			r.write(e, "127.0.0.1:1", errSaidNothing, false)
		}
		time.Sleep(refusalWindow)
		r.write(e, "127.0.0.1:1", errSaidNothing, false)
		if len(log.lines("")) != refusalLines+1 || len(log.lines(`"not_logged":80`)) != 1 {
			t.Errorf("logged %q", log.lines(""))
		}
	})
}

const rawSlots, rawData = 4, 1 << 20

func rawSession(t *testing.T, srv *Server) *rawEnd {
	c := rawConn(t, srv.Addrs()[0])
	c.PlayRelease1()
	_, err := srv.ep.authenticateServer(c)
	must(t, err)
	must(t, ask(c, &joinMsg{client: srv.ep.newID(), slots: rawSlots, maxData: rawData}, new(welcomeMsg)))
	return c
}

func (c *rawEnd) post(t *testing.T, wire []byte) {
	_, err := c.Stream().Write(wire)
	must(t, err)
}

// answerAtOnce replies with a full buffer.
func answerAtOnce(r *Incoming, b *sched.Batch) { r.Reply(r.Header, len(r.Buffer), b) }

func TestAClientThatNeverReads(t *testing.T) {
	for _, keys := range []*Keyring{nil, testKeys(t)} {
		var log logBook
		e := newTestEndpoint(t, Config{Keys: keys, Log: log.logger(), PathTimeout: time.Hour})
		var handled atomic.Int64
		srv, err := e.Serve(ServerConfig{Listen: []Addr{loopback}, Handler: func(r *Incoming, b *sched.Batch) {
			handled.Add(1)
			answerAtOnce(r, b)
		}})
		must(t, err)
		c := rawSession(t, srv)
		good := awaitPaths(t, dial(t, e, SessionConfig{Paths: srv.Addrs(), MaxData: 100}))
		for seq := uint64(1); len(srv.Stats()) == 2; seq++ {
			if seq > 1000 {
				t.Fatal("the server holds a thousand unread replies")
			}
			want := handled.Load() + 2
			_, _ = c.Stream().Write(tcpFrame(transport.Frame{Kind: transport.KindRequest, Seq: seq}))
			must(t, echo(seq, 100).on(good).wait(t))
			eventually(t, "both are handled", func() bool { return handled.Load() == want || len(srv.Stats()) == 1 })
		}
		if len(log.lines("does not read the replies")) != 1 {
			t.Errorf("logged %q", log.lines(""))
		}
	}
}

func TestAClientThatStopsInAPayload(t *testing.T) {
	t.Parallel()
	srv, svc := serveOn(t, newTestEndpoint(t, Config{PathTimeout: 500 * time.Millisecond}), Limits{}, loopback)
	c := rawSession(t, srv)
	c.post(t, tcpFrame(transport.Frame{Kind: transport.KindRequest, Seq: 1, Header: order{id: 1}.header(), Data: make([]byte, rawData)})[:5000])
	s, err := tryOnce(t, Config{}, srv.Addrs()[0])
	must(t, err)
	must(t, echo(2, 100).on(s).wait(t))
	if _, err := io.Copy(io.Discard, c.sock); errors.Is(err, os.ErrDeadlineExceeded) || svc.times(1) != 0 {
		t.Errorf("the connection ended with %v, and the handler ran %d times", err, svc.times(1))
	}
	must(t, echo(3, 100).on(s).wait(t))
}

// Neither end reads while it is held up, and neither may take that for silence.
func TestASlowSinkIsNotSilence(t *testing.T) {
	t.Parallel()
	const timeout, delay = 600 * time.Millisecond, time.Second
	e := newTestEndpoint(t, Config{PathTimeout: timeout, SessionTimeout: timeout})
	srv, err := e.Serve(ServerConfig{Listen: []Addr{loopback}, Handler: func(r *Incoming, b *sched.Batch) {
		time.Sleep(delay)
		r.Reply(nil, 0, b)
	}})
	must(t, err)
	s := awaitPaths(t, dial(t, e, SessionConfig{Paths: srv.Addrs()}))
	done := make(chan error, 1)
	s.Submit(&Request{Done: func(_ []byte, _ int, err error, _ *sched.Batch) {
		time.Sleep(delay)
		done <- errors.Join(err, s.Err())
	}}, nil)
	must(t, next(t, done))
}

func TestAClientThatBreaksTheRules(t *testing.T) {
	request := transport.Frame{Kind: transport.KindRequest, Seq: 1, Header: order{hold: true}.header()}
	again := request
	again.Seq++
	for want, wire := range map[string][]byte{
		"used again before its answer": append(tcpFrame(request), tcpFrame(again)...),
		"permit 4 in a session":        tcpFrame(transport.Frame{Kind: transport.KindRequest, Slot: rawSlots}),
		"unexpected frame":             tcpFrame(transport.Frame{Kind: transport.KindReply}),
		"unknown flags":                tcpFrame(transport.Frame{Kind: transport.KindRequest, Flags: 0x80}),
		"a payload of 1048577":         tcpFrame(transport.Frame{Kind: transport.KindRequest, Data: make([]byte, rawData+1)})[:100],
	} {
		var log logBook
		srv, _ := serveOn(t, newTestEndpoint(t, Config{Log: log.logger(), PathTimeout: time.Hour}), Limits{}, loopback)
		rawSession(t, srv).post(t, wire)
		eventually(t, "the log has: "+want, func() bool { return len(log.lines(want)) == 1 && len(srv.Stats()) == 0 })
	}
	srv, _ := serveOn(t, newTestEndpoint(t, noHeartbeats), Limits{}, loopback)
	c := rawConn(t, srv.Addrs()[0])
	must(t, ask(c, &helloMsg{minVersion: 1, maxVersion: 1}, new(challengeMsg)))
	wantText(t, ask(c, &joinMsg{slots: 65535, maxData: 1 << 31}, new(welcomeMsg)), "65535 permits", "768")
}

// rawServer returns a session, and the server's end of it for the test to drive.
func rawServer(t *testing.T, keys *Keyring, cfg SessionConfig) (*Session, *rawEnd) {
	return rawServerOf(t, peerKind{keys: keys}, cfg)
}

// peerKind says how a peer protects its frames.
type peerKind struct {
	keys  *Keyring
	seals bool
}

func rawServerOf(t *testing.T, kind peerKind, cfg SessionConfig) (*Session, *rawEnd) {
	e := newTestEndpoint(t, Config{Keys: kind.keys, PathTimeout: time.Hour})
	conns := make(chan *rawEnd, 1)
	cfg.MaxReconnects = 1
	cfg.Paths = []Addr{listenAsServer(t, func(c *rawEnd) {
		if !kind.seals {
			c.PlayRelease1()
		}
		if first, err := c.ReadMsg(); err == nil && len(conns) == 0 && isConvinced(e, c, first) && expect(c, new(joinMsg)) == nil {
			_ = c.WriteMsg(encodeMsg(&welcomeMsg{server: 1, sessionID: 1}))
			conns <- c
			<-t.Context().Done()
		}
	})}
	return awaitPaths(t, dial(t, e, cfg)), next(t, conns)
}

// collector is a sink that keeps the data of requests, and stops when it has enough.
type collector struct {
	want   int
	frames []transport.Frame
}

var errEnough = errors.New("enough frames")

func (*collector) Drained() {}

func (c *collector) Receive(f transport.Frame) error {
	c.frames = append(c.frames, transport.Frame{Data: bytes.Clone(f.Data)})
	f.Buf.Drop()
	if len(c.frames) == c.want {
		return errEnough
	}
	return nil
}

// take runs the server's end until n requests have come, and releases it.
func (c *rawEnd) take(g transport.Geometry, n int) ([]transport.Frame, error) {
	defer c.Release()
	if _, err := c.Prepare(g); err != nil {
		return nil, err
	}
	if err := c.Start(nil); err != nil {
		return nil, err
	}
	sink := collector{want: n}
	if err := c.Run(&sink); !errors.Is(err, errEnough) {
		return nil, err
	}
	return sink.frames, nil
}

// The server reads nothing until every request has been canceled and spoiled.
func TestAStuckServerBlocksNoCaller(t *testing.T) {
	const depth = 16
	for _, kind := range []peerKind{{}, {keys: testKeys(t)}, {keys: testKeys(t), seals: true}} {
		s, server := rawServerOf(t, kind, SessionConfig{QueueDepth: depth, MaxData: rawData})
		data := noise(1, rawData)
		want := bytes.Clone(data)
		var calls []*call
		for range depth {
			c := echo(1, 0)
			c.Data = data
			calls = append(calls, c.on(s))
		}
		for _, c := range calls {
			s.Cancel(&c.Request)
			wantIs(t, c.wait(t), ErrCanceled)
		}
		clear(data)
		frames, err := server.take(transport.Geometry{Server: true, Slots: depth, MaxData: rawData}, depth)
		must(t, err)
		if slices.ContainsFunc(frames, func(f transport.Frame) bool { return !bytes.Equal(f.Data, want) }) {
			t.Error("a canceled request did not arrive as it was sent")
		}
	}
}

func TestCancelInTheMiddleOfAReply(t *testing.T) {
	for _, keys := range []*Keyring{nil, testKeys(t)} {
		s, server := rawServer(t, keys, SessionConfig{QueueDepth: 1, MaxData: rawData})
		c := newCall(order{id: 1, reply: rawData}, 0).on(s)
		wire := tcpFrame(transport.Frame{Kind: transport.KindReply, Seq: 1, Header: c.Header, Data: c.want})
		server.post(t, wire[:50000])
		conn := firstConn(s)
		eventually(t, "the reply is landing in Into", func() bool {
			landed := conn.Landed()
			return len(landed) > 0 && &landed[0] == &c.Into[0]
		})
		s.Cancel(&c.Request)
		wantIs(t, c.wait(t), ErrCanceled)
		clear(c.Into)
		server.post(t, wire[50000:])
		eventually(t, "the reply is through", func() bool { return s.Stats()[0].Replies == 1 })
		if slices.Max(c.Into) != 0 {
			t.Error("Into was written after Done")
		}
	}
}

// Done would hand back data that the socket has yet to take.
func TestAReplyBeforeItsRequestIsRefused(t *testing.T) {
	const depth = 64
	s, server := rawServer(t, nil, SessionConfig{QueueDepth: depth, MaxData: rawData})
	data := make([]byte, rawData)
	var last *call
	for range depth {
		last = echo(1, 0)
		last.Data = data
		last.on(s)
	}
	server.post(t, tcpFrame(transport.Frame{Kind: transport.KindReply, Slot: depth - 1, Seq: depth, Header: last.Header}))
	wantText(t, last.wait(t), "before its request was sent")
}

func TestDamageEndsThePathAndNotTheRequest(t *testing.T) {
	damageOnePath(t, nil, "CRC32C")
	damageOnePath(t, testKeys(t), "fails authentication")
}

func damageOnePath(t *testing.T, keys *Keyring, logged string) {
	for _, toServer := range []bool{true, false} {
		var log logBook
		var armed atomic.Bool
		e := newTestEndpoint(t, Config{Keys: keys, Log: log.logger(), PathTimeout: time.Hour})
		srv, svc := serveOn(t, e, Limits{}, loopback)
		bad := newRelay(t, srv.Addrs()[0], func(direction bool, p []byte) {
			if direction == toServer && armed.CompareAndSwap(true, false) {
				p[len(p)-1] ^= 1
			}
		})
		s := awaitPaths(t, dial(t, e, SessionConfig{Paths: []Addr{bad.addr, srv.Addrs()[0]}, Policy: RoundRobin}))
		armed.Store(true)
		for id := range uint64(2) {
			must(t, echo(id, 100000).on(s).wait(t))
		}
		svc.wantNoRepeats(t)
		if len(log.lines(logged)) != 1 || s.Stats()[0].Failovers != 1 {
			t.Errorf("logged %q", log.lines(""))
		}
	}
}

// mapped counts a server's buffers on its only connection, in use or not.
func mapped(srv *Server) (n int) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	p := srv.peers[0]
	conn := p.paths[0].conns[0].wire.(*tcp.Conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sl := range p.slots {
		if sl != nil && sl.buf != nil {
			n++
		}
	}
	return n + conn.IdleBuffers()
}

func TestServerMemoryFollowsTheLoad(t *testing.T) {
	e := newTestEndpoint(t, noHeartbeats)
	srv, svc := serveOn(t, e, Limits{}, loopback)
	s := awaitPaths(t, dial(t, e, SessionConfig{Paths: srv.Addrs(), QueueDepth: 64}))
	for id := range uint64(100) {
		must(t, echo(id, 100).on(s).wait(t))
	}
	if n := mapped(srv); n > 2 {
		t.Errorf("one request at a time took %d buffers", n)
	}
	var calls []*call
	for id := range uint64(64) {
		calls = append(calls, heldEcho(id, 100).on(s))
	}
	eventually(t, "all have arrived", func() bool { return len(svc.held) == 64 })
	for _, c := range calls {
		obey(<-svc.held, nil)
		must(t, c.wait(t))
	}
	if n := mapped(srv); n < 64 {
		t.Errorf("%d buffers for 64 replies that may be asked for again", n)
	}
	s.tick()
	eventually(t, "the buffers are given back", func() bool {
		srv.tick()
		return mapped(srv) == 0
	})
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestAThousandReconnectsLeakNothing(t *testing.T) {
	e := newTestEndpoint(t, noHeartbeats)
	srv, _ := serveOn(t, e, Limits{}, loopback)
	goroutines, fds := goleak.IgnoreCurrent(), descriptors(t)
	changes := make(chan bool, 2)
	s := dial(t, e, SessionConfig{Paths: srv.Addrs(), OnChange: func(up bool, _ error) { changes <- up }})
	for id := range uint64(1000) {
		if !next(t, changes) {
			t.Fatal(s.Err())
		}
		must(t, echo(id, 100).on(s).wait(t))
		must(t, s.DisconnectPath(srv.Addrs()[0]))
		next(t, changes)
		must(t, s.ReconnectPath(srv.Addrs()[0]))
	}
	next(t, changes)
	if n := s.Stats()[0].Reconnects; n != 1000 {
		t.Errorf("%d reconnects", n)
	}
	s.Close()
	eventually(t, "all is given back", func() bool {
		return descriptors(t) <= fds && srv.full.room.reserved.Load() == 0 && goleak.Find(goroutines) == nil
	})
}

func tcpFrame(f transport.Frame) []byte {
	head := transport.AppendFrame(make([]byte, tcp.SumsLen), &f)
	tcp.SealHead(head, f.Data)
	return append(head, f.Data...)
}
