package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func add(t *testing.T, g *Gateway, p PoolConfig) Remote {
	t.Helper()
	check(t, g.Add(t.Context(), p))
	r, err := g.Await(t.Context(), p.Name)
	check(t, err)
	return r
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

func wantPools(t *testing.T, g *Gateway, want ...string) {
	t.Helper()
	var got []string
	for _, s := range g.Status() {
		got = append(got, s.Pool)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the gateway has %v, want %v", got, want)
	}
}

func TestPoolsComeAndGo(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	stays, own, guest := newPool(t, "stays", m), newPool(t, "own", m), newPool(t, "guest", m)
	guest.Listen = stays.Listen
	g := start(t, Config{Dynamic: true})
	<-g.Usable()
	check(t, g.health())
	add(t, g, stays)
	wantIs(t, g.Add(t.Context(), stays), ErrServed)
	steady := dial(t, stays.Listen[0], "stays")

	for round := range int64(2) {
		for _, p := range []PoolConfig{own, guest} {
			add(t, g, p)
			c := dial(t, p.Listen[0], p.Name)
			expect(t, c, []byte("ab")[:round], 0)
			check(t, c.Do(nbdtest.Write, []byte("ab")[round:round+1], round))
			check(t, g.Remove(t.Context(), p.Name, false))
			if c.Do(nbdtest.Write, []byte("late"), 0) == nil {
				t.Error("a pool that was removed took a write")
			}
			_, err := Find(t.Context(), p.Name, rmr.ID{})
			wantIs(t, err, ErrNoGateway)
			check(t, steady.Do(nbdtest.Write, []byte("on"), 0))
		}
	}
	_, err := os.Stat(own.Listen[0].Address)
	wantIs(t, err, os.ErrNotExist)
	wantIs(t, g.Remove(t.Context(), "own", false), ErrNotServed)
	await(t, serve(t, own), 0, rmr.Healthy) // It was let go, so this needs no takeover.

	check(t, g.Remove(t.Context(), "stays", false))
	add(t, g, stays)
	expect(t, dial(t, stays.Listen[0], "stays"), []byte("on"), 0)
	check(t, g.Close())
	wantIs(t, g.Add(t.Context(), guest), ErrStopping)
}

func TestAWaitingPoolCanBeRemoved(t *testing.T) {
	newRunDir(t)
	away := newMember(t)
	p := newPool(t, "vol", away)
	away.stop()
	g := start(t, Config{Dynamic: true, Pools: []PoolConfig{p}})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := g.Await(ctx, "vol")
	wantIs(t, err, context.DeadlineExceeded)
	check(t, g.Remove(t.Context(), "vol", false))
	wantPools(t, g)
}

func TestAPoolThatIsHeldIsAddedAgainOnlyOnRequest(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	holder := serve(t, p)
	await(t, holder, 0, rmr.Healthy)
	g := start(t, Config{Dynamic: true, Pools: []PoolConfig{p}})
	_, err := g.Await(t.Context(), "vol")
	wantIs(t, err, rmr.ErrHeld)
	check(t, holder.Close())

	changes, err := g.Apply(t.Context(), []PoolConfig{p})
	check(t, err)
	if changes.Added != nil {
		t.Error("a list has started a pool whose end was final")
	}
	add(t, g, p)
	wantPools(t, g, "vol")
	check(t, g.Close())
}

func TestApply(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	a, b, c := newPool(t, "a", m), newPool(t, "b", m), newPool(t, "c", m)
	g := start(t, Config{Dynamic: true, Pools: []PoolConfig{a, b}})
	await(t, g, 0, rmr.Healthy)
	await(t, g, 1, rmr.Healthy)
	at := func(addrs ...listen.Addr) PoolConfig {
		moved := c
		moved.Listen = addrs
		return moved
	}
	for want, list := range map[string][]PoolConfig{
		"beyond loopback": {a, at(listen.Addr{Network: "tcp", Address: ":0"})},
		"folder":          {a, at(listen.Addr{Network: "unix", Address: a.Listen[0].Address + ".d/c.sock"})},
		"share":           {a, at(a.Listen[0], c.Listen[0])},
		"named twice":     {c, c},
	} {
		if _, err := g.Apply(t.Context(), list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		wantPools(t, g, "a", "b")
	}

	a.ReadOnly = true
	changes, err := g.Apply(t.Context(), []PoolConfig{a, at(b.Listen...)})
	check(t, err)
	if got := fmt.Sprint(changes); got != "{[c] [b] [a] <nil>}" {
		t.Errorf("the changes are %s", got)
	}
	_, err = g.Await(t.Context(), "c")
	check(t, err)
	check(t, dial(t, b.Listen[0], "c").Do(nbdtest.Write, []byte("heir"), 0))
}

func TestChangesRaceWithTheStop(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	pools := []PoolConfig{newPool(t, "a", m), newPool(t, "b", m)}
	g := start(t, Config{Dynamic: true})
	var changers sync.WaitGroup
	for _, p := range slices.Concat(pools, pools) {
		changers.Go(func() {
			for !errors.Is(g.Add(t.Context(), p), ErrStopping) {
				_, _ = g.Await(t.Context(), p.Name)
				_ = g.Remove(t.Context(), p.Name, false) // The other changer may have been first.
			}
		})
	}
	time.Sleep(300 * time.Millisecond)
	check(t, g.Close())
	changers.Wait()
	m.stop()
	left, err := os.ReadDir(os.Getenv("RMR_RUN_DIR"))
	check(t, err)
	if len(left) > 0 {
		t.Errorf("%v are left behind", left)
	}
}

func TestAPoolThatResumesItsDeviceGoesOnlyByForce(t *testing.T) {
	newRunDir(t)
	g := start(t, Config{Dynamic: true})
	p := newPool(t, "vol", newMember(t))
	add(t, g, p)
	g.find("vol").device.resuming.Store(true)
	wantIs(t, g.Remove(t.Context(), "vol", false), errResuming)
	check(t, dial(t, p.Listen[0], "vol").Do(nbdtest.Write, []byte("on"), 0))
	check(t, g.Remove(t.Context(), "vol", true))
	wantPools(t, g)
}

func TestAPoolThatFailsStaysInView(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	p := newPool(t, "vol", m)
	m.stop()
	g := start(t, Config{Dynamic: true, Pools: []PoolConfig{p}})
	squatter, err := net.Listen("unix", p.Listen[0].Address)
	check(t, err)
	defer squatter.Close()
	m.start()
	select {
	case <-g.StartFailed():
	case <-g.Usable():
		t.Fatal("the pool is served at an address that was taken")
	}
	wantPools(t, g, "vol")
	if err := g.health(); err == nil || !strings.Contains(err.Error(), "pool vol: failed: ") {
		t.Errorf("the health is %v", err)
	}

	check(t, squatter.Close())
	add(t, g, p)
	check(t, g.health())
}

func TestRemoveReportsAFailedLastFlush(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	p := newPool(t, "vol", m)
	g := start(t, Config{Dynamic: true})
	add(t, g, p)
	check(t, dial(t, p.Listen[0], "vol").Do(nbdtest.Write, []byte("unflushed"), 0))
	m.stop()
	changes, err := g.Apply(t.Context(), nil)
	check(t, err)
	if changes.Failed == nil || !strings.Contains(changes.Failed.Error(), "without a last flush") || len(changes.Removed) != 1 {
		t.Errorf("the changes are %v", changes)
	}
	wantPools(t, g)
}
