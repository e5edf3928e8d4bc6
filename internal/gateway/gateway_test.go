package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

var anyPort = metrics.Addr{HostPort: "127.0.0.1:0"}

func TestWaitingPoolHoldsUpNoOther(t *testing.T) {
	newRunDir(t)
	away := newMember(t)
	late, early := newPool(t, "late", away), newPool(t, "early", newMember(t))
	away.stop()
	g := serve(t, late, early)
	await(t, g, 1, rmr.Healthy)
	check(t, dial(t, early.Listen[0], "").Do(nbdtest.Write, []byte("unaligned"), 3))

	eventually(t, "the status names the member", func() bool {
		r, err := Find(t.Context(), "late", rmr.ID{})
		return err == nil && r.Status.State == rmr.Waiting && strings.Contains(r.Status.Reason, away.config.Listen[0].String())
	})
	if _, err := os.Stat(late.Listen[0].Address); err == nil {
		t.Error("a pool that has never served has a socket")
	}
	if err := g.health(); err == nil || !strings.Contains(err.Error(), "late") {
		t.Errorf("health: %v", err)
	}

	away.start()
	await(t, g, 0, rmr.Healthy)
	check(t, g.health())
	expect(t, dial(t, late.Listen[0], "late"), make([]byte, 9), 3)
	if _, err := nbdtest.Dial("unix", late.Listen[0].Address, "early"); err == nil {
		t.Error("a pool is offered on another's socket")
	}
	check(t, g.Close())
	for _, p := range []PoolConfig{late, early} {
		if _, err := os.Stat(p.Listen[0].Address); err == nil {
			t.Errorf("%s is left behind", p.Listen[0])
		}
		if _, err := Find(t.Context(), p.Name, rmr.ID{}); !errors.Is(err, ErrNoGateway) {
			t.Errorf("after the stop: %v", err)
		}
	}
}

func TestPoolsShareASocket(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	a, b := newPool(t, "a", m), newPool(t, "b", m)
	a.Listen = []listen.Addr{{Network: "tcp", Address: "127.0.0.1:0"}}
	b.Listen, b.ReadOnly = a.Listen, true
	g := serve(t, a, b)
	await(t, g, 0, rmr.Healthy)
	addr := await(t, g, 1, rmr.Healthy).Status.Gateway.Listen[0]
	check(t, dial(t, addr, "a").Do(nbdtest.Write, []byte("data"), 0))
	expect(t, dial(t, addr, "b"), make([]byte, 4), 0)
	if err := dial(t, addr, "b").Do(nbdtest.Write, []byte("data"), 0); !errors.Is(err, syscall.EPERM) {
		t.Errorf("a write to a read-only pool: %v", err)
	}
}

func TestTakeoverOnOneHost(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	first := serve(t, p)
	await(t, first, 0, rmr.Healthy)
	old := dial(t, p.Listen[0], "")
	check(t, old.Do(nbdtest.Write|nbdtest.FUA, []byte("first"), 0))

	if err := serve(t, p).Wait(); !errors.Is(err, rmr.ErrHeld) || !strings.Contains(err.Error(), fmt.Sprint("pid ", os.Getpid())) {
		t.Errorf("a second gateway: %v", err)
	}
	expect(t, dial(t, p.Listen[0], ""), []byte("first"), 0)

	p.Takeover = true
	second := serve(t, p)
	await(t, second, 0, rmr.Healthy)
	if old.Do(nbdtest.Write, []byte("stale"), 0) == nil {
		t.Error("the fenced gateway acknowledged a write")
	}
	if err := first.Wait(); !errors.Is(err, rmr.ErrFenced) || !Final(err) {
		t.Errorf("the first gateway: %v", err)
	}
	expect(t, dial(t, p.Listen[0], ""), []byte("first"), 0)
}

func TestNamesakeKeepsItsSocket(t *testing.T) {
	newRunDir(t)
	p, namesake := newPool(t, "vol", newMember(t)), newPool(t, "vol", newMember(t))
	id := await(t, serve(t, p), 0, rmr.Healthy).Status.ID
	check(t, dial(t, p.Listen[0], "").Do(nbdtest.Write, []byte("mine"), 0))
	if err := serve(t, namesake).Wait(); !errors.Is(err, listen.ErrInUse) {
		t.Errorf("another pool of the same name: %v", err)
	}
	expect(t, dial(t, p.Listen[0], ""), []byte("mine"), 0)

	namesake.Listen = nil
	await(t, serve(t, namesake), 0, rmr.Healthy)
	if r, err := Find(t.Context(), "vol", id); err != nil || r.Status.ID != id {
		t.Errorf("by identity: %v, %v", r.Status.ID, err)
	}
}

func TestStopGivesNoErrorToAWaitingClient(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	p := newPool(t, "vol", m)
	g := start(t, Config{Pools: []PoolConfig{p}, Metrics: anyPort})
	await(t, g, 0, rmr.Healthy)
	c := dial(t, p.Listen[0], "")
	m.stop()
	result := make(chan error)
	go func() { result <- c.Do(nbdtest.Write, []byte("held"), 0) }()
	await(t, g, 0, rmr.Waiting)
	eventually(t, "the write waits", func() bool { return g.volumes[0].stats.InFlight() == 1 })
	check(t, g.Close())
	if err := <-result; !errors.Is(err, io.EOF) {
		t.Errorf("the client got %v, not a disconnect", err)
	}
}

func TestWaitTimeout(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	p := newPool(t, "vol", m)
	p.WaitTimeout = 300 * time.Millisecond
	await(t, serve(t, p), 0, rmr.Healthy)
	c := dial(t, p.Listen[0], "")
	m.stop()
	if err := c.Do(nbdtest.Read, make([]byte, 512), 0); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
}

func TestGrowReachesTheExport(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	r := await(t, serve(t, p), 0, rmr.Healthy)
	_, err := Grow.Call(t.Context(), r.Socket, 2*poolSize, nil)
	check(t, err)
	c := dial(t, p.Listen[0], "")
	if c.Size != 2*poolSize {
		t.Errorf("clients see %d bytes", c.Size)
	}
	check(t, c.Do(nbdtest.Write, []byte("end"), 2*poolSize-3))
}

func TestBadAddressFencesNobody(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	await(t, serve(t, p), 0, rmr.Healthy)
	rival := p
	rival.Takeover = true
	for _, a := range []listen.Addr{{Network: "tcp", Address: ":0"}, {Network: "unix", Address: p.Listen[0].Address + "/x"}} {
		rival.Listen = []listen.Addr{a}
		if _, err := Start(t.Context(), Config{Pools: []PoolConfig{rival}}); err == nil || errors.Is(err, ErrExposed) != (a.Network == "tcp") {
			t.Errorf("%s: %v", a, err)
		}
	}
	check(t, dial(t, p.Listen[0], "").Do(nbdtest.Write, []byte("still"), 0))
}

func TestDeviceIsNotResumedWithANamesake(t *testing.T) {
	newRunDir(t)
	client, err := NewClient(ClientConfig{}, 1)
	check(t, err)
	defer client.Close()
	v := newVolume(Config{}, newPool(t, "vol", newMember(t)))
	v.device.claim(deviceClaim{orphan: &device.Device{PoolID: rmr.ID{1}}})
	v.front, err = newFront(Config{}, nil)
	check(t, err)
	check(t, v.open(client))
	defer v.control.Close()
	defer v.pool.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := v.awaitOrphansPool(ctx); err == nil || !strings.Contains(err.Error(), "another pool of this name") {
		t.Errorf("got %v", err)
	}
}
