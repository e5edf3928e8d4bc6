package rtrs

import (
	"testing"
	"testing/synctest"
	"time"
)

// spareRig dials sessions that ask for three spare connections, of 1 MiB each.
type spareRig struct {
	t   *testing.T
	ep  *Endpoint
	srv *Server
}

func newSpareRig(t *testing.T, limits Limits) spareRig {
	ep := newTestEndpoint(t, Config{Mem: NewMemNet(nil, nil).Host("a")})
	srv, _ := serveOn(t, ep, limits, Addr{Scheme: SchemeMem})
	return spareRig{t, ep, srv}
}

func (r spareRig) dialAndExpect(connections int) *Session {
	r.t.Helper()
	s := dial(r.t, r.ep, SessionConfig{Paths: r.srv.Addrs(), QueueDepth: 15, ControlDepth: 1, MaxData: 64 << 10, SpareConnections: 3})
	r.expect(s, connections)
	return s
}

func (r spareRig) expect(s *Session, connections int) {
	r.t.Helper()
	time.Sleep(time.Second)
	if got := s.Stats()[0].Connections; got != connections {
		r.t.Fatalf("the path has %d connections, want %d", got, connections)
	}
	for id := range uint64(16) { // enough to take each connection
		must(r.t, echo(id, 64<<10).on(s).wait(r.t))
	}
}

func TestSpareConnectionsKeepNoClientOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSpareRig(t, Limits{Connections: 3, Memory: 3 << 20, SpareMemory: 4 << 20})
		first := r.dialAndExpect(4)
		r.dialAndExpect(2)
		r.dialAndExpect(1)
		first.Close()
		synctest.Wait()
		r.dialAndExpect(4)
	})
}

// A server of release 1 would count them against its limits.
func TestNoSpareConnectionIsOfferedToAServerThatTakesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSpareRig(t, Limits{})
		s := r.dialAndExpect(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		if n := s.paths[0].spareConns(); n != 0 {
			t.Errorf("the path dials %d spare connections", n)
		}
	})
}
