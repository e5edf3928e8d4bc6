package rtrs

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// treadmill keeps requests going over loopback, each sent from the Done of the last.
type treadmill struct {
	session  *Session
	requests []Request
	left     atomic.Int64
	idle     chan error
}

type workload struct {
	size, depth, connections int
	read                     bool
	keys                     *Keyring
}

func newTreadmill(t testing.TB, w workload) *treadmill {
	e := newTestEndpoint(t, Config{Keys: w.keys, PathTimeout: time.Minute})
	srv, err := e.Serve(ServerConfig{Listen: []Addr{loopback}, Handler: func(r *Incoming, b *sched.Batch) {
		r.Reply(r.Header, int(binary.LittleEndian.Uint32(r.Header)), b)
	}})
	must(t, err)
	m := &treadmill{requests: make([]Request, w.depth), idle: make(chan error, w.depth)}
	m.session = awaitPaths(t, dial(t, e, SessionConfig{Paths: srv.Addrs(), QueueDepth: w.depth, Connections: w.connections}))
	for i := range m.requests {
		r, p := &m.requests[i], e.Alloc(w.size)
		t.Cleanup(func() { e.Free(p) })
		clear(p)
		if r.Header = make([]byte, 48); w.read {
			binary.LittleEndian.PutUint32(r.Header, uint32(w.size))
			r.Into = p
		} else {
			r.Data = p
		}
		r.Done = func(_ []byte, _ int, err error, b *sched.Batch) {
			if err != nil || m.left.Add(-1) < 0 {
				m.idle <- err
			} else {
				m.session.Submit(r, b)
			}
		}
	}
	return m
}

func (m *treadmill) run(t testing.TB, n int) {
	m.left.Store(int64(n - len(m.requests)))
	for i := range m.requests {
		m.session.Submit(&m.requests[i], nil)
	}
	for range m.requests {
		must(t, <-m.idle)
	}
}

func TestRequestsDoNotAllocate(t *testing.T) {
	const n = 2000
	for _, w := range []workload{
		{size: 4096, depth: 1},
		{size: 4096, depth: 32, read: true},
		{size: 40 << 10, depth: 4, read: true},
		{size: 4096, depth: 32, keys: testKeys(t)},
		{size: 40 << 10, depth: 4, read: true, keys: testKeys(t)},
	} {
		m := newTreadmill(t, w)
		if got := testing.AllocsPerRun(1, func() { m.run(t, n) }); got > n/50 {
			t.Errorf("%+v: %v allocations in %d requests", w, got, n)
		}
	}
}

func BenchmarkLoopback(b *testing.B) {
	for _, transport := range []string{"tcp", "tcp-2-connections", "tls"} {
		for _, w := range []workload{{size: 4 << 10, depth: 1}, {size: 4 << 10, depth: 32}, {size: 128 << 10, depth: 32}} {
			for _, op := range []string{"write", "read"} {
				b.Run(fmt.Sprintf("%s/%s/%dKiB/depth-%d", transport, op, w.size>>10, w.depth), func(b *testing.B) {
					w.read = op == "read"
					if transport == "tls" {
						w.keys = testKeys(b)
					} else if transport != "tcp" {
						w.connections = 2
					}
					m := newTreadmill(b, w)
					b.SetBytes(int64(w.size))
					b.ReportAllocs()
					b.ResetTimer()
					m.run(b, b.N)
				})
			}
		}
	}
}

func BenchmarkAlloc(b *testing.B) {
	e := newTestEndpoint(b, Config{})
	for b.Loop() {
		e.Free(e.Alloc(4096))
	}
}

// A simulator pays this for each pair of endpoints.
func BenchmarkSessionInMemory(b *testing.B) {
	network := NewMemNet(nil, nil)
	b.ReportAllocs()
	for b.Loop() {
		e := NewEndpoint(Config{Mem: network.Host("a")})
		srv, err := e.Serve(ServerConfig{Listen: []Addr{{Scheme: SchemeMem}}, Handler: answerAtOnce})
		must(b, err)
		changes := make(chan error, 2)
		dial(b, e, SessionConfig{Paths: srv.Addrs(), OnChange: func(_ bool, cause error) { changes <- cause }})
		must(b, <-changes)
		e.Close()
	}
}
