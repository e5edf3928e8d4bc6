package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	// relayedEcho sends back that many bytes, closes the connection, and returns a second later.
	relayedEcho   = Stream[int64]("echo")
	relayedHidden = Stream[None]("hidden")
)

type echoDaemon struct {
	*RelayServer
	sessions, hidden atomic.Int32
}

func newEchoDaemon() *echoDaemon {
	d := new(echoDaemon)
	mux := new(Mux)
	relayedEcho.Handle(mux, func(_ context.Context, n int64) (Session, error) {
		d.sessions.Add(1)
		return func(conn net.Conn) {
			_, _ = io.CopyN(conn, conn, n)
			conn.Close()
			time.Sleep(time.Second)
			d.sessions.Add(-1)
		}, nil
	})
	relayedHidden.Handle(mux, func(context.Context, None) (Session, error) {
		d.hidden.Add(1)
		return func(net.Conn) {}, nil
	})
	d.RelayServer = NewRelayServer(mux, func(method, from string) error {
		if method == string(relayedHidden) {
			return fmt.Errorf("not for %s", from)
		}
		return nil
	})
	return d
}

func (d *echoDaemon) carry(_ context.Context, message []byte) ([]byte, error) {
	return d.Answer(message)
}

func (d *echoDaemon) expectIdleAfter(t *testing.T, wait time.Duration) {
	t.Helper()
	time.Sleep(wait + time.Second)
	synctest.Wait()
	d.tunnels.mu.Lock()
	defer d.tunnels.mu.Unlock()
	if len(d.tunnels.tunnels) != 0 || d.sessions.Load() != 0 {
		t.Fatalf("the server still has %d tunnels and %d sessions", len(d.tunnels.tunnels), d.sessions.Load())
	}
}

func openEcho(t *testing.T, s Socket, n int64) net.Conn {
	t.Helper()
	conn, err := relayedEcho.Open(t.Context(), s, n)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// unreliable loses segments and their answers, and delivers old segments again.
func unreliable(d *echoDaemon, random *rand.Rand) Carrier {
	var old [][]byte
	return func(_ context.Context, message []byte) ([]byte, error) {
		if !isSegment(message) {
			return d.Answer(message)
		}
		old = append(old, message)
		switch random.IntN(6) {
		case 0:
			return nil, ErrWentAway
		case 1:
			_, _ = d.Answer(message)
			return nil, ErrWentAway
		case 2:
			_, _ = d.Answer(old[random.IntN(len(old))])
		}
		return d.Answer(message)
	}
}

func TestATunnelDeliversEachByteOnceAndInOrder(t *testing.T) {
	data := make([]byte, 20*maxSegmentData)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			d := newEchoDaemon()
			conn := openEcho(t, Relayed(unreliable(d, rand.New(rand.NewPCG(seed, 0))), ""), int64(len(data)))
			go func() {
				lengths := rand.New(rand.NewPCG(seed, 1))
				for rest := data; len(rest) > 0; time.Sleep(time.Millisecond) {
					n := min(len(rest), 1<<lengths.IntN(18))
					_, _ = conn.Write(rest[:n])
					rest = rest[n:]
				}
			}()
			time.Sleep(time.Duration(seed%2) * 2 * relayLease) // A late reader lets all buffers fill.
			got, err := io.ReadAll(conn)
			if err != nil || !bytes.Equal(got, data) {
				t.Fatalf("seed %d: %d bytes of %d have come back, or other ones: %v", seed, len(got), len(data), err)
			}
			if d.sessions.Load() != 0 {
				t.Fatal("the stream has ended before its session")
			}
			conn.Close()
			d.expectIdleAfter(t, 0)
		})
	}
}

func TestATunnelHoldsBackAWriterWhomNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newEchoDaemon()
		conn := openEcho(t, Relayed(d.carry, ""), 1<<30)
		_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
		if n, _ := conn.Write(make([]byte, 8<<20)); n > 2<<20 {
			t.Errorf("the tunnel has taken %d bytes", n)
		}
		conn.Close()
		d.expectIdleAfter(t, 0)
	})
}

func TestATunnelEndsWithEitherSide(t *testing.T) {
	for want, next := range map[string]Carrier{
		"does not know the stream": newEchoDaemon().carry,
		ErrNotRunning.Error():      func(context.Context, []byte) ([]byte, error) { return nil, ErrNotRunning },
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newEchoDaemon()
			var gone atomic.Bool
			s := Relayed(func(ctx context.Context, message []byte) ([]byte, error) {
				if gone.Load() {
					return next(ctx, message)
				}
				return d.Answer(message)
			}, "")
			conn := openEcho(t, s, 1)
			time.Sleep(3 * relayLease)
			if d.sessions.Load() != 1 || !s.Used() {
				t.Fatal("an idle stream has ended")
			}
			gone.Store(true)
			_, err := io.ReadAll(conn)
			expectText(t, err, want)
			if errors.Is(err, ErrNotRunning) {
				t.Errorf("%v passes for a call that has reached nobody", err)
			}
			d.expectIdleAfter(t, relayLease) // To the first daemon, the caller has vanished.
		})
	}
}

func TestTunnelsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newEchoDaemon()
		var conns []net.Conn
		var sockets []Socket
		for i := range maxTunnelCallers {
			var segment sync.Mutex
			s := Relayed(func(_ context.Context, message []byte) ([]byte, error) {
				if !isSegment(message) {
					return d.Answer(message)
				}
				alone := segment.TryLock()
				if !alone {
					t.Error("a caller has two segments under way")
					return nil, ErrWentAway
				}
				defer segment.Unlock()
				time.Sleep(time.Millisecond)
				return d.Answer(message)
			}, fmt.Sprint("caller", i))
			sockets = append(sockets, s)
			conns = append(conns, openEcho(t, s, 1))
		}
		_, err := relayedEcho.Open(t.Context(), Relayed(d.carry, "another"), 1)
		expectText(t, err, "busy with copies")
		for len(conns) < maxTunnels {
			conns = append(conns, openEcho(t, sockets[0], 1))
		}
		_, err = relayedEcho.Open(t.Context(), sockets[1], 1)
		expectText(t, err, "busy with copies")

		for _, conn := range conns {
			conn.Close()
		}
		d.expectIdleAfter(t, 0)
	})
}

func TestATunnelReachesOnlyAdmittedStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newEchoDaemon()
		s := Relayed(d.carry, "stranger")
		_, err := relayedHidden.Open(t.Context(), s, None{})
		expectText(t, err, "not for stranger")
		_, err = Stream[None]("later").Open(t.Context(), s, None{})
		expectText(t, err, ErrUnknownMethod.Error())
		_, err = d.Answer(segment{data: make([]byte, maxSegmentData+1)}.encode())
		expectText(t, err, "the limit is")
		d.expectIdleAfter(t, 0)
	})
}

// FuzzSegments sends three messages to a server. Those that are long enough get a ticket that it has issued.
func FuzzSegments(f *testing.F) {
	at := func(offset, received uint64, last bool, data string) []byte {
		return segment{segmentHeader{Offset: offset, Received: received, Last: last}, []byte(data)}.encode()
	}
	const echo = `{"method":"echo","request":9}`
	f.Add(at(0, 0, false, echo), at(uint64(len(echo)), 3, true, "data"), at(1, 7, true, echo+"data and more"))
	f.Add(at(0, 0, false, `{"method":"hidden","request":{}}`), at(1<<63, 0, false, "x"), at(0, 1<<64-1, true, ""))
	f.Add([]byte{segmentTag}, []byte(`{"step":"tunnel"}`), at(0, 0, true, "{"))
	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		synctest.Test(t, func(t *testing.T) {
			d := newEchoDaemon()
			opened, _ := d.tunnels.open("")
			for _, message := range [][]byte{first, second, third} {
				message = bytes.Clone(message)
				if isSegment(message) {
					copy(message[1:], opened.Ticket)
				}
				answer, err := d.Answer(message)
				if err != nil || !isSegment(message) {
					continue
				}
				if _, err := parseSegment(answer); err != nil {
					t.Fatalf("the answer %.200q: %v", answer, err)
				}
			}
			d.expectIdleAfter(t, relayLease)
			if d.hidden.Load() > 0 {
				t.Fatal("a stream that is refused has started")
			}
		})
	})
}
