package rtrs

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/mem"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// inMemory runs f on a fake clock, with the default time-outs.
func inMemory(t *testing.T, fate func(from, to Addr) MemFate, f func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { f(t, newRig(t, memFixture(fate))) })
}

func TestSilenceIsFoundInTime(t *testing.T) {
	for phase := time.Duration(0); phase < 250*time.Millisecond; phase += 60 * time.Millisecond {
		inMemory(t, nil, func(t *testing.T, r *rig) {
			s := r.connect(2, SessionConfig{})
			time.Sleep(10*time.Second + phase)
			up := func(want int) {
				t.Helper()
				synctest.Wait()
				client := slices.DeleteFunc(s.Stats(), func(p PathStats) bool { return !p.Up })
				if server := r.srv.Stats(); len(client) != want || len(server) != want {
					t.Fatalf("phase %v: the client has %d paths and the server %d, want %d", phase, len(client), len(server), want)
				}
			}
			for path, limit := range []time.Duration{2 * time.Second, 4 * time.Second} {
				r.sever(path)
				time.Sleep(limit - 600*time.Millisecond)
				up(2 - path)
				time.Sleep(600 * time.Millisecond)
				up(1 - path)
			}
		})
	}
}

func TestAPauseOnAllPathsDropsNone(t *testing.T) {
	var until atomic.Int64
	inMemory(t, func(_, _ Addr) MemFate {
		return MemFate{Delay: time.Until(time.Unix(0, until.Load()))}
	}, func(t *testing.T, r *rig) {
		s := r.connect(2, SessionConfig{})
		until.Store(time.Now().Add(3 * time.Second).UnixNano())
		time.Sleep(10 * time.Second)
		if st := s.Stats(); !st[0].Up || !st[1].Up || st[0].Reconnects+st[1].Reconnects != 0 {
			t.Errorf("%+v", st)
		}
	})
}

// freezer is a runtime whose timers can be held back, as in a stopped process.
type freezer struct {
	sched.Runtime
	until atomic.Int64
}

func (f *freezer) left() time.Duration { return time.Until(time.Unix(0, f.until.Load())) }

func (f *freezer) AfterFunc(d time.Duration, call func()) sched.Timer {
	return f.Runtime.AfterFunc(d, func() {
		time.Sleep(f.left())
		call()
	})
}

func TestAFrozenProcessDoesNotBlameItsPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := &freezer{Runtime: sched.OrSystem(nil)}
		f := memFixture(func(_, _ Addr) MemFate { return MemFate{Delay: max(rt.left(), 0) + 300*time.Millisecond} })
		f.client.Runtime, f.server.Runtime = rt, rt
		s := newRig(t, f).connect(1, SessionConfig{})
		rt.until.Store(time.Now().Add(time.Minute).UnixNano())
		time.Sleep(2 * time.Minute)
		if st := s.Stats()[0]; !st.Up || st.Reconnects != 0 {
			t.Errorf("%+v", st)
		}
	})
}

func TestEndsWithDifferentTimeouts(t *testing.T) {
	for _, shortClient := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := memFixture(nil)
			f.client.PathTimeout, f.server.PathTimeout = time.Minute, 200*time.Millisecond
			if shortClient {
				f.client.PathTimeout, f.server.PathTimeout = f.server.PathTimeout, f.client.PathTimeout
			}
			s := newRig(t, f).connect(1, SessionConfig{})
			time.Sleep(20 * time.Second)
			if st := s.Stats()[0]; !st.Up || st.Reconnects != 0 {
				t.Errorf("%+v", st)
			}
		})
	}
}

func TestMinLatencyFollowsTheQuickerPath(t *testing.T) {
	var slowPort atomic.Int64
	inMemory(t, func(from, to Addr) MemFate {
		if int64(min(from.Port, to.Port)) == slowPort.Load() {
			return MemFate{Delay: 20 * time.Millisecond}
		}
		return MemFate{Delay: time.Millisecond}
	}, func(t *testing.T, r *rig) {
		s := r.connect(2, SessionConfig{Policy: MinLatency})
		for slow := range 2 {
			slowPort.Store(int64(slow + 1))
			time.Sleep(5 * time.Second)
			s.ResetStats()
			for id := range 5 {
				must(t, echo(uint64(10*slow+id), 1).on(s).wait(t))
			}
			if st := s.Stats(); st[slow].Requests != 0 || st[slow].RoundTrip < 35*time.Millisecond {
				t.Errorf("the slow path: %+v", st[slow])
			}
		}
	})
}

func TestBackOff(t *testing.T) {
	dials := make(chan time.Time, 1000)
	inMemory(t, func(_, _ Addr) MemFate {
		dials <- time.Now()
		return MemFate{Break: true}
	}, func(t *testing.T, r *rig) {
		var changes atomic.Int32
		s := dial(t, r.clientEP, SessionConfig{Paths: r.addrs[:1], MaxReconnects: 12, OnChange: func(up bool, cause error) {
			if changes.Add(1); up || !errors.Is(cause, mem.ErrBroken) {
				t.Errorf("heard %v, %v", up, cause)
			}
		}})
		wantDials := func(n int) {
			t.Helper()
			if synctest.Wait(); len(dials) != n {
				t.Fatalf("%d dials, want %d", len(dials), n)
			}
		}
		time.Sleep(time.Minute)
		s.Retry()
		wantDials(12)
		last := <-dials
		for i := range 11 {
			at := <-dials
			if most := min(minBackoff<<i, maxBackoff); at.Sub(last) > most || at.Sub(last) < most*3/4 {
				t.Errorf("pause %d took %v, want nearly %v", i, at.Sub(last), most)
			}
			last = at
		}
		if st := s.Stats()[0]; st.State != StateFailed || st.FailedReconnects != 11 || changes.Load() != 1 {
			t.Errorf("%d changes; %+v", changes.Load(), st)
		}
		s.SetMaxReconnects(13)
		wantDials(1)
		time.Sleep(time.Minute)
		must(t, s.ReconnectPath(r.addrs[0]))
		wantDials(2)
		s.Retry()
		wantDials(3)
	})
}

func TestConnectingLastsUntilEachPathIsTried(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, r *rig) {
		r.sever(0)
		r.srv.Close()
		s := dial(t, r.clientEP, SessionConfig{Paths: r.addrs})
		time.Sleep(3 * time.Second)
		wantIs(t, s.Err(), ErrConnecting)
		wantIs(t, echo(1, 0).on(s).wait(t), ErrDown)
		time.Sleep(2 * time.Second)
		wantText(t, s.Err(), "mem://server:1: the handshake timed out", "mem://server:2: connection refused")
		if s.ServerID() != 0 {
			t.Error("a server was never reached, and has an identity")
		}
	})
}

func TestAPathToAnotherServerIsRefused(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, r *rig) {
		r.srv.Close()
		r.serve(r.addrs[:1])
		r.serve(r.addrs[1:])
		s := dial(t, r.clientEP, SessionConfig{Paths: r.addrs})
		time.Sleep(5 * time.Second)
		stats, first := s.Stats(), s.ServerID()
		down := slices.IndexFunc(stats, func(p PathStats) bool { return !p.Up })
		if down < 0 || !stats[1-down].Up || stats[down].Reason != errOtherServer.Error() {
			t.Fatalf("%+v", stats)
		}
		// That is how a server that has moved is followed.
		must(t, s.RemovePath(r.addrs[1-down]))
		if awaitPaths(t, s).ServerID() == first {
			t.Error("the session still names the first server")
		}
	})
}

// The server has ended the session, and the client has not heard. A new path
// must not carry old requests into a session that has no record of them.
func TestANewPathCannotReviveAnEndedSession(t *testing.T) {
	inMemory(t, nil, func(t *testing.T, r *rig) {
		s := r.connect(1, SessionConfig{})
		c := heldEcho(1, 10).on(s)
		obeyLater := next(t, r.held)
		r.sever(0)
		must(t, r.srv.Disconnect(r.srv.Stats()[0].Name))
		must(t, s.AddPath(r.addrs[1]))
		err := c.wait(t)
		wantIs(t, err, ErrDown)
		wantText(t, err, "the server has ended the session")
		obey(obeyLater, nil)
	})
}

// The copy from the dead path comes after the one that replaced it. Then
// another comes after its permit has gone to a newer request.
func TestLateCopies(t *testing.T) {
	var lag atomic.Int64
	inMemory(t, func(_, to Addr) MemFate {
		if to.Port == 1 {
			return MemFate{Delay: time.Duration(lag.Load())}
		}
		return MemFate{Delay: time.Millisecond}
	}, func(t *testing.T, r *rig) {
		for round, answerFirst := range []bool{false, true} {
			lag.Store(0)
			s := r.connect(2, SessionConfig{QueueDepth: 1, Policy: MinLatency})
			lag.Store(int64(time.Second))
			c := heldEcho(uint64(round), 1000).on(s)
			must(t, s.DisconnectPath(r.addrs[0]))
			in := next(t, r.held)
			if answerFirst {
				obey(in, nil)
				must(t, c.wait(t))
				c = heldEcho(100, 1000).on(s)
				in = next(t, r.held)
			}
			time.Sleep(1500 * time.Millisecond)
			obey(in, nil)
			must(t, c.wait(t))
			if s.Stats()[0].Failovers != 1 {
				t.Error("the request did not start on the slow path")
			}
			s.Close()
		}
	})
}

func TestKill(t *testing.T) {
	for silent, cause := range map[bool]error{false: transport.ErrHungUp, true: transport.ErrSilent} {
		inMemory(t, nil, func(t *testing.T, r *rig) {
			s := r.connect(1, SessionConfig{})
			c := heldEcho(1, 10).on(s)
			in := next(t, r.held)
			r.server.Mem.Kill(silent)
			obey(in, nil)
			wantIs(t, c.wait(t), cause)
			wantIs(t, firstOutcome(t, dial(t, r.serverEP, SessionConfig{Paths: r.addrs})), mem.ErrKilled)
			r.serverEP = newTestEndpoint(t, Config{Mem: r.server.Mem.net.Host("server")})
			r.serve(r.listen)
			must(t, echo(2, 10).on(awaitPaths(t, s)).wait(t))
		})
	}
}

// Whatever the network does, each request ends once, with its own reply or with
// a known error, the handler sees none twice, and no permit is lost.
func TestChaos(t *testing.T) {
	var answered, moved, failed atomic.Uint64
	for seed := range uint64(20) {
		var calm atomic.Bool
		dice := rand.New(rand.NewPCG(seed, 0))
		inMemory(t, func(_, _ Addr) MemFate {
			if calm.Load() {
				return MemFate{}
			}
			n := dice.IntN(400)
			return MemFate{Delay: time.Duration(dice.IntN(30)) * time.Millisecond, Lose: n == 0, Break: n == 1 || n == 2, Repeat: n > 350}
		}, func(t *testing.T, r *rig) {
			const depth = 4
			s := dial(t, r.clientEP, SessionConfig{Paths: r.addrs, QueueDepth: depth, MaxData: 512, Policy: Policy(seed % 3), Connections: 1 + int(seed%2)})
			go func() {
				for in := range r.held {
					time.AfterFunc(100*time.Millisecond, func() { obey(in, nil) })
				}
			}()
			var workers sync.WaitGroup
			for w := range uint64(6) {
				workers.Go(func() {
					for id := w << 32; id < w<<32+60; id++ {
						c := newCall(order{id: id, reply: int(id % 500), hold: id%3 == 0}, 500).on(s)
						if id%7 == 0 {
							time.Sleep(10 * time.Millisecond)
							s.Cancel(&c.Request)
						}
						switch err := <-c.done; {
						case err == nil:
							answered.Add(1)
						case errors.Is(err, ErrDown):
							failed.Add(1)
							time.Sleep(100 * time.Millisecond)
						case !errors.Is(err, ErrCanceled):
							t.Errorf("seed %d: %v", seed, err)
						}
					}
				})
			}
			workers.Wait()
			calm.Store(true)
			time.Sleep(10 * time.Second)
			for _, st := range s.Stats() {
				if moved.Add(st.Failovers); !st.Up || st.InFlight != 0 {
					t.Errorf("seed %d: %+v", seed, st)
				}
			}
			for range depth {
				if _, ok := s.TryAcquire(false); !ok {
					t.Errorf("seed %d: a permit is lost", seed)
				}
			}
			r.srv.Close()
			close(r.held)
			if n := r.srv.full.room.reserved.Load(); n != 0 {
				t.Errorf("seed %d: the server still counts %d bytes", seed, n)
			}
		})
	}
	if answered.Load() < 1000 || moved.Load() < 50 || failed.Load() == 0 {
		t.Errorf("too tame: %d answered, %d moved, %d failed", answered.Load(), moved.Load(), failed.Load())
	}
}

func TestBadSessionConfig(t *testing.T) {
	e := newTestEndpoint(t, Config{})
	a := Addr{Scheme: SchemeTCP, Host: "127.0.0.1", Port: 1}
	for want, cfg := range map[string]SessionConfig{
		"number of paths is 0": {},
		"queue depth is 513":   {Paths: []Addr{a}, QueueDepth: 513},
		"control depth is -1":  {Paths: []Addr{a}, ControlDepth: -1},
		"payload is 4194305":   {Paths: []Addr{a}, MaxData: transport.MaxPayload + 1},
		"connections is 17":    {Paths: []Addr{a}, Connections: 17},
		"exists already":       {Paths: []Addr{a, a}},
		"other than 0":         {Paths: []Addr{loopback}},
		"in-memory network":    {Paths: []Addr{{Scheme: SchemeMem, Host: "a", Port: 1}}},
	} {
		_, err := e.Dial(cfg)
		wantText(t, err, want)
	}
	e.Close()
	_, err := e.Dial(SessionConfig{Paths: []Addr{a}})
	wantIs(t, err, ErrClosed)
}

func TestPolicyNames(t *testing.T) {
	for name, want := range map[string]Policy{"min-inflight": MinInflight, "round-robin": RoundRobin, "min-latency": MinLatency} {
		if got, err := ParsePolicy(name); got != want || err != nil || want.String() != name {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	_, err := ParsePolicy("fastest")
	wantText(t, err, "fastest", "round-robin")
}
