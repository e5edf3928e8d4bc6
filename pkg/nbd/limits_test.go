package nbd

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func TestConnectionLimit(t *testing.T) {
	r := newRig(t, Limits{Connections: 2}, ExportConfig{})
	first, second, third := r.open(), r.open(), dial(t, r.addr)
	if why := third.ask(nbdproto.OptGo, infoData("disk"), nbdproto.RepPolicy)[0]; !strings.Contains(why, "the limit is 2") {
		t.Errorf("refused with %q", why)
	}
	second.roundTrip(0, 512, 1)
	first.Close()
	eventually(t, "the first has left", func() bool { return len(r.export.listClients()) == 1 })
	third.enter("disk").roundTrip(0, 512, 2)
}

func TestUnfinishedHandshakesLockNobodyOut(t *testing.T) {
	r := newRig(t, Limits{Connections: 2, Handshake: 2 * patience}, ExportConfig{})
	oldest, _ := dial(t, r.addr), dial(t, r.addr)
	r.open().roundTrip(0, 512, 1)
	oldest.expectClosed()
	r.awaitLog("oldest of more than 2")
}

func TestHandshakeTime(t *testing.T) {
	r := newRig(t, Limits{Handshake: 50 * time.Millisecond}, ExportConfig{})
	connect(t, r.addr)
	r.awaitLog("did not finish the NBD handshake in 50ms")
}

func TestHugeOptionIsRefusedUnread(t *testing.T) {
	p := dial(t, newRig(t, Limits{}, ExportConfig{}).addr)
	p.put(be.AppendUint64(nil, nbdproto.MagicOption), words(nbdproto.OptGo, 1<<32-1))
	if kind := be.Uint32(p.get(20)[12:]); kind != nbdproto.RepTooBig {
		t.Errorf("reply %#x", kind)
	}
}

func TestThousandIdleConnections(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	for range 1000 {
		r.open()
	}
	r.open().roundTrip(0, 1<<20, 1)
	check(t, r.export.Remove(patient(t)))
}

const mib = 1 << 20

func reads(n int, length uint32) []byte {
	return bytes.Repeat(header{kind: nbdproto.CmdRead, length: length}.bytes(), n)
}

func TestLimitsInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		limits Limits
		want   int
	}{
		"requests":         {Limits{Requests: 3}, 3},
		"connection bytes": {Limits{ConnBytes: 4 * mib}, 4},
		"total bytes":      {Limits{TotalBytes: 5 * mib}, 5},
		"one goes alone":   {Limits{ConnBytes: 1, TotalBytes: 1}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.limits.Stall = patience
			r := newRig(t, c.limits, ExportConfig{})
			r.disk.hold(all)
			p := r.open()
			p.put(reads(8, mib))
			eventually(t, "the limit is reached", func() bool { return r.disk.holding() >= c.want })
			never(t, "the limit was passed", func() bool { return r.disk.holding() > c.want })
			r.disk.release()
			p.get(8 * (16 + mib))
		})
	}
}

func TestWaitingExportDoesNotStarveAnother(t *testing.T) {
	r := newRig(t, Limits{TotalBytes: 2 * mib, Stall: patience}, ExportConfig{})
	r.add(ExportConfig{Name: "other", Size: rigSize})
	r.disk.hold(all)
	r.open().put(reads(8, mib))
	eventually(t, "the memory is taken", func() bool { return r.disk.holding() == 2 })
	dial(t, r.addr).enter("other").roundTrip(0, rigSize, 1)
	r.disk.release()
	// The first client reads nothing, and would hold up the shutdown.
	for _, c := range r.export.listClients() {
		c.abort(ErrClosed)
	}
}

var stallers = map[string][]byte{
	"never reads":          reads(1000, rigSize),
	"stops in mid-payload": append(header{kind: nbdproto.CmdWrite, length: rigSize}.bytes(), pattern(9, 1000)...),
}

func TestStalledClientDoesNotDelaySmallRequests(t *testing.T) {
	for name, stall := range stallers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Limits{TotalBytes: rigSize, Stall: 2 * patience}, ExportConfig{})
			for range 5 {
				r.open().put(stall)
			}
			eventually(t, "the memory is taken", func() bool { return r.lent() == rigSize })
			r.open().roundTrip(0, 64<<10, 1)
			never(t, "memory grew past the limit", func() bool { return r.lent() > rigSize+connReserve })
			for _, c := range r.export.listClients() {
				c.abort(ErrClosed)
			}
		})
	}
}

func TestStalledClientIsDroppedOnlyWhenOthersWait(t *testing.T) {
	for name, stall := range stallers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Limits{ConnBytes: rigSize, TotalBytes: rigSize, Stall: 5 * time.Millisecond}, ExportConfig{})
			r.open().put(stall)
			eventually(t, "the memory is taken", func() bool { return r.lent() == rigSize })
			never(t, "it was dropped for nothing", func() bool { return r.log.count("dropped") > 0 })
			r.open().roundTrip(0, mib, 1)
			r.awaitLog("stopped moving data")
			if r.disk.count(OpWrite) != 1 {
				t.Error("a partial write reached the device")
			}
		})
	}
}

func TestBuffersStayWithinTheirLimit(t *testing.T) {
	p := buffers{limit: 4 * mib}
	for _, size := range []int{1, 1024, 1025, mib, 4096, MaxPayload, 3 * mib, 512} {
		out := [][]byte{p.get(size), p.get(size)}
		for _, buf := range out {
			if len(buf) < size || len(buf) >= 2*max(size, minBuffer) {
				t.Errorf("%d bytes for %d", len(buf), size)
			}
			p.put(buf)
		}
		if p.idle > p.limit || p.lent != 0 {
			t.Errorf("after %d: %d idle, %d lent", size, p.idle, p.lent)
		}
		if size <= p.limit && len(p.free[class(size)]) == 0 {
			t.Errorf("a buffer of %d was not kept", size)
		}
	}
}
