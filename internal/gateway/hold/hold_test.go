package hold

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const poolName = "vol"

// rig is a pool on one storage node, and a caller of one kind.
type rig struct {
	*testing.T
	members [][]rtrs.Addr
	client  *gateway.Client
	run     func(Call) error
}

// forBothCallers runs a test with a command, and then with a broker.
func forBothCallers(t *testing.T, test func(*rig)) {
	t.Run("command", func(t *testing.T) {
		r := newRig(t)
		r.run = func(call Call) error { return r.command().Run(t.Context(), call) }
		test(r)
	})
	t.Run("broker", func(t *testing.T) {
		r := newRig(t)
		broker := NewBroker(r.start(gateway.Config{Dynamic: true}), 0)
		r.run = func(call Call) error { return broker.Run(t.Context(), Pool{Name: poolName, Members: r.members}, call) }
		test(r)
	})
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	r.moveToAnotherHost()
	node, err := stord.Start(stord.Config{Dir: t.TempDir(), Listen: []rtrs.Addr{{Scheme: rtrs.SchemeTCP, Host: "127.0.0.1"}}})
	r.must(err)
	t.Cleanup(func() { r.must(node.Close()) })
	r.members = [][]rtrs.Addr{node.Addrs()}
	r.client, err = gateway.NewClient(gateway.ClientConfig{}, 1)
	r.must(err)
	t.Cleanup(r.client.Close)
	r.must(r.client.Create(t.Context(), rmr.CreateConfig{Name: poolName, Size: 1 << 20, Members: r.members}))
	return r
}

func (r *rig) command() Command {
	return Command{
		Pool:    poolName,
		Local:   func() (gateway.Remote, error) { return gateway.Find(r.Context(), poolName, rmr.ID{}) },
		Members: func() (gateway.ClientConfig, [][]rtrs.Addr, error) { return gateway.ClientConfig{}, r.members, nil },
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// moveToAnotherHost hides the control sockets that exist.
func (r *rig) moveToAnotherHost() {
	dir, err := os.MkdirTemp("", "hold") // short, for the sake of socket paths
	r.must(err)
	r.Cleanup(func() { os.RemoveAll(dir) })
	r.Setenv("RMR_RUN_DIR", dir)
}

func (r *rig) start(c gateway.Config) *gateway.Gateway {
	g, err := gateway.Start(r.Context(), c)
	r.must(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// holdElsewhere has a command on another host hold the pool.
func (r *rig) holdElsewhere() *gateway.Gateway {
	g := r.start(gateway.Config{Pools: []gateway.PoolConfig{{Name: poolName, Members: r.members}}})
	_, err := g.Await(r.Context(), poolName)
	r.must(err)
	r.moveToAnotherHost()
	return g
}

func (r *rig) mark(g gateway.Remote) error {
	_, err := gateway.SetProperty.Call(r.Context(), g.Socket, gateway.Property{Key: "mark", Value: "set"}, nil)
	return err
}

func (r *rig) wantIdleAndMarked() {
	r.Helper()
	s, err := r.client.Survey(r.Context(), poolName, r.members)
	r.must(err)
	if s.Holder != "" || s.Properties["mark"] != "set" {
		r.Errorf("the pool has the holder %q and the properties %v", s.Holder, s.Properties)
	}
}

func TestAnIdlePoolIsHeldOnlyForTheCall(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		r.must(r.run(r.mark))
		r.wantIdleAndMarked()
	})
}

func TestACallThatPanicsLetsGoOfThePool(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		defer func() {
			if cause := recover(); cause != "bug" {
				r.Fatalf("the panic is %v", cause)
			}
			r.wantIdleAndMarked()
		}()
		_ = r.run(func(g gateway.Remote) error {
			r.must(r.mark(g))
			panic("bug")
		})
	})
}

func TestACallWithinAnotherSharesItsHold(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		r.must(r.run(func(outer gateway.Remote) error {
			r.must(r.run(func(inner gateway.Remote) error {
				if inner.Socket != outer.Socket {
					r.Errorf("the calls have the sockets %v and %v", outer.Socket, inner.Socket)
				}
				return nil
			}))
			return r.mark(outer)
		}))
		r.wantIdleAndMarked()
	})
}

func TestACallIsRelayedToTheHolder(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		holder := r.holdElsewhere()
		r.must(r.run(r.mark))
		if s := holder.Remote(0).Status; !s.Serving() || s.Properties["mark"] != "set" {
			r.Errorf("%s, with the properties %v", s.Summary(), s.Properties)
		}
	})
}

func TestACallStartsOverIfItsHolderHasLeftUnasked(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		holder := r.holdElsewhere()
		r.must(r.run(func(g gateway.Remote) error {
			r.must(holder.Close())
			return r.mark(g)
		}))
		r.wantIdleAndMarked()
	})
}

func TestARelayedCallThatHasBegunIsNotRepeated(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		holder := r.holdElsewhere()
		attempts := 0
		err := r.run(func(g gateway.Remote) error {
			attempts++
			r.must(r.mark(g))
			r.must(holder.Close())
			return r.mark(g)
		})
		if attempts != 1 || !errors.Is(err, control.ErrNotRunning) {
			r.Errorf("%d attempts have ended with %v", attempts, err)
		}
	})
}

func TestAHolderThatTakesNoCallsIsLeftAlone(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		holder, err := r.client.Open(rmr.PoolConfig{Name: poolName, Members: r.members})
		r.must(err)
		defer holder.Close()
		r.must(holder.Wait(r.Context()))
		err = r.run(r.mark)
		held, isHeld := errors.AsType[*HeldError](err)
		if !isHeld || held.Relaying == nil || !errors.Is(held.Holding, rmr.ErrHeld) {
			r.Errorf("the call has ended with %v", err)
		}
		_, err = holder.WriteAt(make([]byte, 4096), 0)
		r.must(err)
	})
}

var errBusy = errors.New("the holder is too busy")

// flakyRoute fails its first attempts to relay.
type flakyRoute struct {
	route
	failures int
}

func (f *flakyRoute) relay(ctx context.Context) (lease, error) {
	if f.failures == 0 {
		return f.route.relay(ctx)
	}
	f.failures--
	return lease{}, errBusy
}

func (r *rig) runFlaky(through route, failures int, call Call) error {
	flaky := &flakyRoute{through, failures}
	return run(r.Context(), flaky, func() (lease, error) { return relayOrHold(r.Context(), flaky) }, call)
}

// markOrGiveUp does not wait for a gateway of its own, which is then still finding out whether the holder is alive.
func (r *rig) markOrGiveUp(g gateway.Remote) error {
	if !g.Socket.IsRelayed() {
		return errors.New("the pool waits")
	}
	return r.mark(g)
}

func TestARefusedCallIsRelayedAgain(t *testing.T) {
	for name, test := range map[string]func(r *rig, failures int) error{
		"command":           func(r *rig, failures int) error { return r.runFlaky(r.command(), failures, r.mark) },
		"impatient command": func(r *rig, failures int) error { return r.runFlaky(r.command(), failures, r.markOrGiveUp) },
		"broker": func(r *rig, failures int) error {
			through := brokerRoute{Pool{Name: poolName, Members: r.members}, new(entry), r.start(gateway.Config{Dynamic: true})}
			return r.runFlaky(through, failures, r.mark)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			holder := r.holdElsewhere()
			err := test(r, 2)
			if held, isHeld := errors.AsType[*HeldError](err); !isHeld || !errors.Is(held.Relaying, errBusy) {
				t.Errorf("after two failures to relay the call has ended with %v", err)
			}
			r.must(test(r, 1))
			if s := holder.Remote(0).Status; !s.Serving() || s.Properties["mark"] != "set" {
				t.Errorf("%s, with the properties %v", s.Summary(), s.Properties)
			}
		})
	}
}

func TestACallThatFailsInItsOwnGatewayIsNotRepeated(t *testing.T) {
	forBothCallers(t, func(r *rig) {
		attempts := 0
		err := r.run(func(g gateway.Remote) error {
			attempts++
			r.must(r.mark(g))
			return errBusy
		})
		if attempts != 1 || !errors.Is(err, errBusy) {
			r.Errorf("%d attempts have ended with %v", attempts, err)
		}
	})
}
