package nbd

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func TestBadExports(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	for want, config := range map[string]ExportConfig{
		"exists already":     {Name: "disk", Size: 512},
		"the name":           {Name: "a\x00", Size: 512},
		"the size is 0":      {},
		"the size is 512":    {Size: 512, BlockSize: 4096},
		"the block size is":  {Size: 1536, BlockSize: 1536},
		"the alignment is 3": {Size: 512, Alignment: 3},
	} {
		if _, err := AddExport(r.server, config, r.disk); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestGrow(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := r.open()
	if r.export.Grow(rigSize-512) == nil || r.export.Grow(rigSize+1) == nil {
		t.Error("a bad size was accepted")
	}
	check(t, r.export.Grow(2*rigSize))
	p.roundTrip(2*rigSize-512, 512, 1)
	if info := dial(t, r.addr).ask(nbdproto.OptInfo, infoData("disk"), nbdproto.RepAck)[0]; be.Uint64([]byte(info[2:])) != 2*rigSize {
		t.Errorf("a new client is told %x", info)
	}
}

func TestRemoveDrains(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		r := newRig(t, Limits{Requests: 1, Stall: patience}, ExportConfig{})
		r.add(ExportConfig{Name: "other", Size: 512})
		addr := r.listen(network, nil)
		p, idle, other := dial(t, addr).enter("disk"), dial(t, addr).enter("disk"), dial(t, addr).enter("other")
		r.disk.hold(all)
		p.put(reads(1000, rigSize)) // most stay unread, which must not cost the first its answer
		eventually(t, "one is held", func() bool { return r.disk.holding() == 1 })

		removed := make(chan error, 1)
		go func() { removed <- r.export.Remove(patient(t)) }()
		idle.expectClosed()
		idle.Close()
		dial(t, addr).ask(nbdproto.OptGo, infoData("disk"), nbdproto.RepUnknown)
		eventually(t, "the idle one has left", func() bool { return len(r.export.listClients()) == 1 })
		never(t, "removed with a request at the device", func() bool { return len(removed) > 0 })
		r.disk.release()
		p.expect(0, 0)
		p.get(rigSize)
		p.expectClosed()
		p.Close()
		check(t, <-removed)

		other.roundTrip(0, 512, 1)
		other.Close()
		r.add(ExportConfig{Name: "disk", Size: 512})
	}
}

func TestShutdownGivesUp(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.disk.hold(all)
	p, greeted := r.open(), connect(t, r.addr)
	greeted.get(18)
	p.put(reads(1, 512))
	held := r.disk.take(t, 1)[0]
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for range 2 {
		if err := r.server.Shutdown(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	p.expectClosed()
	greeted.expectClosed()
	if r.lent() == 0 {
		t.Error("the payload was taken from under the device")
	}
	held.Complete(nil, nil)
	if _, err := AddExport(r.server, ExportConfig{Size: 512}, r.disk); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestShutdownDropsAClientThatDoesNotRead(t *testing.T) {
	r := newRig(t, Limits{Stall: 5 * time.Millisecond}, ExportConfig{})
	r.open().put(reads(4, rigSize))
	eventually(t, "the reads are done", func() bool { return r.disk.count(OpRead) == 4 })
	check(t, r.server.Shutdown(patient(t)))
	r.awaitLog("stopped moving data")
}

func TestOnIdle(t *testing.T) {
	var calls atomic.Int32
	r := newRig(t, Limits{}, ExportConfig{OnIdle: func() { calls.Add(1) }})
	dial(t, r.addr).ask(nbdproto.OptInfo, infoData("disk"), nbdproto.RepAck)
	first, second := r.open(), r.open()
	r.disk.hold(all)
	second.put(reads(1, 512))
	held := r.disk.take(t, 1)[0]
	first.Close()
	second.Close()
	never(t, "idle with a request at the device", func() bool { return calls.Load() > 0 })
	held.Complete(nil, nil)
	eventually(t, "OnIdle is called", func() bool { return calls.Load() == 1 })
	r.open()
	check(t, r.export.Remove(patient(t)))
	if n := calls.Load(); n != 2 {
		t.Errorf("%d calls", n)
	}
}

func TestParseDevicePath(t *testing.T) {
	if index, err := ParseDevicePath("/dev/nbd12"); index != 12 || err != nil {
		t.Errorf("got %d, %v", index, err)
	}
	for _, bad := range []string{"", "3", "nbd3", "/dev/nbd", "/dev/nbd-1", "/dev/nbd01", "/dev/nbd0p1", "/dev/nbd99999999999"} {
		if _, err := ParseDevicePath(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
