package rtrs

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// fixture is what the conformance suite needs to know of a back end.
type fixture struct {
	client, server Config
	listen         []Addr
	// paths returns two independent paths to a server with these Addrs.
	paths func(listening []Addr) []Addr
	// cut silences path 0 or 1 in both directions. heal may be called twice.
	cut func(path int) (heal func())
}

// conformance runs every case, one at a time, each on a new fixture.
func conformance(t *testing.T, newFixture func(*testing.T) fixture) {
	for _, c := range conformanceCases {
		t.Run(c.name, func(t *testing.T) { c.run(t, newRig(t, newFixture(t))) })
	}
}

var conformanceCases = []struct {
	name string
	run  func(*testing.T, *rig)
}{
	{"payloads", conformPayloads},
	{"deep queue", conformDeepQueue},
	{"bad requests", conformBadRequests},
	{"permits", conformPermits},
	{"acquire", conformAcquire},
	{"cancel", conformCancel},
	{"cancel on a cut path", conformCancelOnCutPath},
	{"policies", conformPolicies},
	{"statistics", conformStatistics},
	{"failover", conformFailover},
	{"cuts under load", conformCutsUnderLoad},
	{"path commands under load", conformPathCommands},
	{"wake", conformWake},
	{"last path", conformLastPath},
	{"server restart", conformRestart},
	{"close", conformClose},
}

// rig is a server and a client's endpoint on a fixture.
type rig struct {
	fixture
	*service
	t                  *testing.T
	clientEP, serverEP *Endpoint
	srv                *Server
	addrs              []Addr
}

func newRig(t *testing.T, f fixture) *rig {
	f.client.Name = "tester"
	r := &rig{fixture: f, service: newService(), t: t}
	r.serverEP, r.clientEP = newTestEndpoint(t, f.server), newTestEndpoint(t, f.client)
	r.serve(f.listen)
	r.addrs = f.paths(r.srv.Addrs())
	t.Cleanup(func() { r.wantNoRepeats(t) })
	return r
}

func (r *rig) serve(listen []Addr) {
	var err error
	r.srv, err = r.serverEP.Serve(ServerConfig{Listen: listen, Handler: r.handle})
	must(r.t, err)
}

// connect returns a session whose first n paths are up.
func (r *rig) connect(n int, cfg SessionConfig) *Session {
	r.t.Helper()
	cfg.Paths = r.addrs[:n]
	return awaitPaths(r.t, dial(r.t, r.clientEP, cfg))
}

func (r *rig) sever(path int) (heal func()) {
	heal = r.cut(path)
	r.t.Cleanup(heal)
	return heal
}

// A wake takes no permit, and goes round a path that is cut.
func conformWake(t *testing.T, r *rig) {
	woken := make(chan struct{}, 2)
	s := r.connect(2, SessionConfig{QueueDepth: 1, ControlDepth: 1, OnWake: func() { woken <- struct{}{} }})
	c := newCall(order{id: 1, hold: true}, 0).on(s)
	in := next(t, r.held)
	r.sever(0)
	in.Peer.Wake()
	next(t, woken)
	in.Reply(in.Header, 0, nil)
	must(t, c.wait(t))
}

func conformPayloads(t *testing.T, r *rig) {
	const most = 1 << 20
	s := r.connect(1, SessionConfig{QueueDepth: 2, ControlDepth: 1, MaxData: most})
	for i, size := range []int{0, 1, 511, 4096, 4097, tcp.LargePayload, 136 << 10, most - 1, most} {
		id := uint64(4 * i)
		must(t, echo(id, size).on(s).wait(t))
		must(t, newCall(order{id: id + 1, reply: size, fill: true}, 0).on(s).wait(t))

		c := newCall(order{id: id + 2, hold: true}, size)
		c.Header = append(c.Header, noise(id, MaxHeader-len(c.Header))...)
		c.Data = append(r.clientEP.Alloc(size)[:0], c.Data...)
		c.on(s)
		in := next(t, r.held)
		if !bytes.Equal(in.Header, c.Header) || !bytes.Equal(in.Data, c.Data) || !bytes.HasPrefix(in.Buffer, c.Data) {
			t.Fatalf("a request of %d bytes from the arena changed on its way", size)
		}
		if len(in.Buffer) != most || pages.Address(in.Buffer)%uintptr(pages.Size) != 0 || in.Peer.Name() != "tester" {
			t.Fatalf("a buffer of %d bytes at %#x from %q", len(in.Buffer), pages.Address(in.Buffer), in.Peer.Name())
		}
		obey(in, nil)
		must(t, c.wait(t))
		r.clientEP.Free(c.Data)
	}
}

func conformDeepQueue(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: MaxQueueDepth, MaxData: 8 << 10, Connections: 2})
	var b sched.Batch
	calls := make([]*call, 3*MaxQueueDepth)
	for i := range calls {
		calls[i] = echo(uint64(i), i*37%(8<<10))
		s.Submit(&calls[i].Request, &b)
	}
	b.Flush()
	for _, c := range calls {
		must(t, c.wait(t))
	}
}

func conformBadRequests(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 1, MaxData: 4096})
	wantText(t, echo(1, 4097).on(s).wait(t), "4097", "4096")
	c := echo(2, 0)
	c.Header = make([]byte, MaxHeader+1)
	wantText(t, c.on(s).wait(t), "97", "96")
	c = echo(3, 100)
	c.Into = c.Into[:99]
	wantText(t, c.on(s).wait(t), "100", "room for 99")
	must(t, echo(4, 4096).on(s).wait(t))
}

func conformPermits(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 1, ControlDepth: 1})
	var calls []*call
	for id := range uint64(4) {
		calls = append(calls, heldEcho(id, 100).on(s))
	}
	for i, c := range calls {
		in := next(t, r.held)
		control := echo(uint64(100+i), 100)
		control.Control = true
		must(t, control.on(s).wait(t))
		if !bytes.Equal(in.Header, c.Header) || len(r.held) > 0 {
			t.Fatalf("request %d came out of turn, or without a permit", i)
		}
		obey(in, nil)
		must(t, c.wait(t))
	}
}

func conformAcquire(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 1, ControlDepth: 1})
	permit, ok := s.TryAcquire(false)
	if _, again := s.TryAcquire(false); !ok || again {
		t.Fatalf("two tries for one permit gave %v and %v", ok, again)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := s.Acquire(ctx, false)
	wantIs(t, err, context.DeadlineExceeded)
	control, err := s.Acquire(t.Context(), true)
	must(t, err)
	s.Release(control)

	outcomes := make(chan error, 2)
	acquire := func() {
		_, err := s.Acquire(t.Context(), false)
		outcomes <- err
	}
	go acquire()
	go acquire()
	c := echo(1, 100)
	s.Send(permit, &c.Request, nil)
	must(t, c.wait(t))
	must(t, next(t, outcomes))
	s.Close()
	wantIs(t, next(t, outcomes), ErrDown)
}

func conformCancel(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 1})
	sent, queued, last := heldEcho(1, 64<<10).on(s), echo(2, 10).on(s), echo(3, 10).on(s)
	in := next(t, r.held)
	s.Cancel(&queued.Request)
	s.Cancel(&sent.Request)
	wantIs(t, queued.wait(t), ErrCanceled)
	wantIs(t, sent.wait(t), ErrCanceled)
	s.Cancel(&sent.Request)
	if s.Stats()[0].Requests != 1 {
		t.Fatal("the permit was used again before the server had answered")
	}
	obey(in, nil)
	must(t, last.wait(t))
	if slices.Max(sent.Into) != 0 || r.times(2) != 0 {
		t.Fatal("a canceled request was carried on")
	}
}

// The canceled data is overwritten, and must reach the handler as it was or not at all.
func conformCancelOnCutPath(t *testing.T, r *rig) {
	const depth, size = 8, 1 << 20
	s := r.connect(2, SessionConfig{QueueDepth: depth, ControlDepth: 1, MaxData: size, Policy: RoundRobin})
	var calls []*call
	for id := range uint64(depth) {
		calls = append(calls, newCall(order{id: id, hold: true}, size))
	}
	heal := r.sever(0)
	for _, c := range calls {
		s.Cancel(&c.on(s).Request)
	}
	for _, c := range calls {
		wantIs(t, c.wait(t), ErrCanceled)
		clear(c.Data)
	}
	eventually(t, "the cut path is down", func() bool { return !s.Stats()[0].Up })
	heal()
	eventually(t, "every permit is back", func() bool {
		for len(r.held) > 0 {
			in := <-r.held
			if !bytes.Equal(in.Data, noise(uint64(in.Header[0]), size)) {
				t.Error("the handler got data that was written after Done")
			}
			obey(in, nil)
		}
		stats := s.Stats()
		return stats[0].InFlight+stats[1].InFlight == 0
	})
	for id := range uint64(depth) {
		calls[id] = heldEcho(100+id, 10).on(s)
	}
	var held []*Incoming
	for range depth {
		held = append(held, next(t, r.held))
	}
	for _, in := range held {
		obey(in, nil)
	}
	for _, c := range calls {
		must(t, c.wait(t))
	}
}

func conformPolicies(t *testing.T, r *rig) {
	s := r.connect(2, SessionConfig{QueueDepth: 4})
	id := uint64(0)
	spread := func(p Policy) []uint64 {
		s.SetPolicy(p)
		s.ResetStats()
		for range 10 {
			id++
			must(t, echo(id, 10).on(s).wait(t))
		}
		stats := s.Stats()
		return slices.Sorted(slices.Values([]uint64{stats[0].Requests, stats[1].Requests}))
	}
	stuck := heldEcho(0, 10).on(s)
	if got := spread(RoundRobin); got[0] != 5 {
		t.Errorf("round-robin spread ten requests as %v", got)
	}
	if got := spread(MinInflight); got[0] != 0 {
		t.Errorf("min-inflight spread ten requests as %v, with one path busy", got)
	}
	if got := spread(MinLatency); got[0]+got[1] != 10 {
		t.Errorf("min-latency spread ten requests as %v", got)
	}
	obey(next(t, r.held), nil)
	must(t, stuck.wait(t))
}

func conformStatistics(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 4})
	for id := range uint64(3) {
		must(t, newCall(order{id: id, reply: 10}, 1000).on(s).wait(t))
	}
	c := heldEcho(9, 0).on(s)
	in := next(t, r.held)
	check := func(st PathStats, sent, received, completions uint64) {
		t.Helper()
		timed := uint64(0)
		for _, b := range st.Latency {
			timed += b.Count
		}
		got := []uint64{st.Requests, st.Replies, timed, uint64(st.InFlight), st.BytesSent, st.BytesReceived, st.Completions}
		if want := []uint64{4, 3, 3, 1, sent, received, completions}; !slices.Equal(got, want) {
			t.Errorf("counted %v, want %v", got, want)
		}
		rdma := st.Transport == SchemeRDMA
		if st.State != StateUp || st.Local == "" || st.Remote == "" || st.Polls == 0 || st.Polls > st.Completions ||
			rdma != (st.Device != "") || rdma != (len(st.DeviceCounters) > 0) {
			t.Errorf("described as %+v", st)
		}
	}
	check(s.Stats()[0], 3000, 30, 3)
	check(r.srv.Stats()[0], 30, 3000, 4)
	s.ResetStats()
	r.srv.ResetStats()
	for _, st := range append(s.Stats(), r.srv.Stats()...) {
		if st.Requests+st.BytesSent+st.Polls != 0 || st.Latency != nil || st.InFlight != 1 {
			t.Errorf("after a reset: %+v", st)
		}
	}
	obey(in, nil)
	must(t, c.wait(t))
}

// At the cut some requests have been answered into the void, some are with the
// handler, and some have not arrived.
func conformFailover(t *testing.T, r *rig) {
	changes := make(chan bool, 8)
	s := r.connect(2, SessionConfig{QueueDepth: 12, Policy: RoundRobin, OnChange: func(up bool, _ error) { changes <- up }})
	var calls []*call
	var held []*Incoming
	for id := range uint64(8) {
		calls = append(calls, heldEcho(id, 50000).on(s))
		held = append(held, next(t, r.held))
	}
	heal := r.sever(0)
	for id := range uint64(4) {
		obey(held[id], nil)
		calls = append(calls, echo(100+id, 50000).on(s))
	}
	eventually(t, "both ends have moved the requests", func() bool {
		server := r.srv.Stats()
		return s.Stats()[0].Failovers == 6 && len(server) == 1 && server[0].Failovers == 6
	})
	for _, in := range held[4:] {
		if !in.Peer.Alive() {
			t.Error("the session ended with one of its two paths")
		}
		obey(in, nil)
	}
	for _, c := range calls {
		must(t, c.wait(t))
	}
	heal()
	if st := awaitPaths(t, s).Stats()[0]; st.Reconnects != 1 || !next(t, changes) || len(changes) > 0 {
		t.Errorf("%d reconnects, and %d changes after the first", st.Reconnects, len(changes))
	}
}

func conformCutsUnderLoad(t *testing.T, r *rig) {
	s := r.connect(2, SessionConfig{QueueDepth: 8, MaxData: 64 << 10, Connections: 2})
	stop := load(t, s, 12)
	for path := range 2 {
		heal := r.sever(path)
		eventually(t, "the cut path is down", func() bool { return !s.Stats()[path].Up })
		heal()
		awaitPaths(t, s)
	}
	if n, stats := stop(), s.Stats(); n == 0 || stats[0].Failovers+stats[1].Failovers == 0 {
		t.Errorf("%d requests, none of which moved", n)
	}
}

func conformPathCommands(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 8, MaxData: 64 << 10})
	a, b := r.addrs[0], r.addrs[1]
	wantText(t, s.RemovePath(a), "only path")
	wantText(t, s.AddPath(a), "exists")
	wantText(t, s.DisconnectPath(b), "no path", a.String())
	wantText(t, r.srv.Disconnect("nothing"), "no path", "tester@")
	stop := load(t, s, 12)
	must(t, s.ReconnectPath(a))
	settle := func(err error) {
		t.Helper()
		must(t, err)
		awaitPaths(t, s)
		eventually(t, "the server agrees", func() bool { return len(r.srv.Stats()) == len(s.Paths()) })
	}
	settle(s.AddPath(b))
	must(t, s.DisconnectPath(a))
	eventually(t, "the server has lost the path", func() bool { return len(r.srv.Stats()) == 1 })
	if s.Retry(); s.Stats()[0].State != StateDisconnected {
		t.Errorf("a disconnected path is %s", s.Stats()[0].State)
	}
	settle(s.ReconnectPath(a))
	settle(s.ReconnectPath(b))
	s.ResetStats()
	must(t, r.srv.Disconnect(r.srv.Stats()[0].Name))
	eventually(t, "the path is back", func() bool { return s.Stats()[0].Reconnects+s.Stats()[1].Reconnects == 1 })
	settle(s.RemovePath(a))
	if stop() == 0 || !slices.Equal(s.Paths(), []Addr{b}) {
		t.Errorf("the paths are %v", s.Paths())
	}
}

func conformLastPath(t *testing.T, r *rig) {
	changes := make(chan error, 8)
	s := r.connect(1, SessionConfig{QueueDepth: 2, OnChange: func(_ bool, cause error) { changes <- cause }})
	must(t, next(t, changes))
	server := s.ServerID()
	arrived := heldEcho(1, 5000).on(s)
	old := next(t, r.held)
	heal := r.sever(0)
	for _, c := range []*call{arrived, echo(2, 5000).on(s), echo(3, 5000).on(s)} {
		wantIs(t, c.wait(t), ErrDown)
	}
	wantIs(t, next(t, changes), transport.ErrSilent)
	wantIs(t, echo(4, 0).on(s).wait(t), ErrDown)
	eventually(t, "the server ends the session", func() bool { return !old.Peer.Alive() })
	heal()
	must(t, next(t, changes))

	fresh := heldEcho(5, 5000).on(s)
	in := next(t, r.held)
	if in.Peer == old.Peer || !in.Peer.Alive() || s.ServerID() != server || !bytes.Equal(old.Data, arrived.Data) {
		t.Error("want a new session on the same server, and the old request intact")
	}
	obey(old, nil)
	obey(in, nil)
	must(t, fresh.wait(t))
	if r.times(2)+r.times(3)+r.times(4) != 0 {
		t.Error("a request arrived after its session had ended")
	}
}

func conformRestart(t *testing.T, r *rig) {
	s := r.connect(2, SessionConfig{QueueDepth: 2})
	first := s.ServerID()
	c := heldEcho(1, 5000).on(s)
	in := next(t, r.held)
	r.srv.Close()
	wantIs(t, c.wait(t), ErrDown)
	if in.Peer.Alive() || !bytes.Equal(in.Data, c.Data) {
		t.Error("want a dead peer, and its request intact")
	}
	obey(in, nil)
	if n := r.srv.full.room.reserved.Load(); n != 0 {
		t.Errorf("a closed server counts %d bytes", n)
	}
	r.serve(r.srv.Addrs())
	must(t, echo(2, 5000).on(awaitPaths(t, s)).wait(t))
	if s.ServerID() == first {
		t.Error("the new server has the old one's identity")
	}
}

// Done takes a lock that the callers of Submit and Cancel hold.
func conformClose(t *testing.T, r *rig) {
	s := r.connect(1, SessionConfig{QueueDepth: 2})
	var mu sync.Mutex
	var errs []error
	submit := func(id uint64) {
		mu.Lock()
		defer mu.Unlock()
		req := &Request{Header: order{id: id, hold: true}.header(), Done: func(_ []byte, _ int, err error, _ *sched.Batch) {
			mu.Lock()
			defer mu.Unlock()
			errs = append(errs, err)
		}}
		if s.Submit(req, nil); id == 4 {
			s.Cancel(req)
		}
	}
	for id := range uint64(5) {
		submit(id)
	}
	held := []*Incoming{next(t, r.held), next(t, r.held)}
	s.Close()
	submit(5)
	s.Close()
	closed := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return !errors.Is(err, ErrDown) || !errors.Is(err, ErrClosed) })
	if len(errs) != 6 || len(closed) != 5 {
		t.Errorf("when Close returned, the requests had ended with %v", errs)
	}
	eventually(t, "the server hears of it", func() bool { return !held[0].Peer.Alive() })
	for _, in := range held {
		obey(in, nil)
	}
	eventually(t, "the server counts no memory", func() bool { return r.srv.full.room.reserved.Load() == 0 })
}
