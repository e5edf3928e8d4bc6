package nbd

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// suspend returns the connections of "disk", of which there must be n.
func (r *rig) suspend(n int) []Suspended {
	r.t.Helper()
	conns, err := r.export.Suspend(patient(r.t))
	check(r.t, err)
	if len(conns) != n {
		r.t.Fatalf("%d connections were suspended, want %d", len(conns), n)
	}
	return conns
}

// resume offers the same disk anew, to those connections.
func (r *rig) resume(conns []Suspended) {
	r.t.Helper()
	var err error
	r.export, err = AddExport(r.server, r.export.config, r.disk)
	check(r.t, err)
	for _, c := range conns {
		check(r.t, r.export.Resume(c))
		c.Socket.Close()
	}
}

// putAndAwait returns once the server has read the bytes from a Unix socket.
func (p *peer) putAndAwait(b []byte) {
	p.t.Helper()
	p.put(b)
	raw, err := p.Conn.(*net.UnixConn).SyscallConn()
	check(p.t, err)
	eventually(p.t, "the server has read all", func() bool {
		var left int
		check(p.t, raw.Control(func(fd uintptr) { left = queued(int(fd), unix.SIOCOUTQ) }))
		return left == 0
	})
}

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i % 251)
	}
	return b
}

func TestSuspendInTheMiddleOfAWrite(t *testing.T) {
	for _, size := range []int{512, 1 << 20} {
		r := newRig(t, Limits{}, ExportConfig{})
		p := r.open()
		data := counting(size)
		stream := append(header{kind: nbdproto.CmdWrite, cookie: 9, length: uint32(size)}.bytes(), data...)
		sent := 0
		for _, cut := range []int{0, 1, requestSize - 1, requestSize, requestSize + 1, size / 2, len(stream) - 1} {
			p.putAndAwait(stream[sent:cut])
			sent = cut
			r.resume(r.suspend(1))
		}
		p.put(stream[sent:])
		p.expect(9, 0)
		if !bytes.Equal(r.disk.bytesAt(0, size), data) || r.disk.count(OpWrite) != 1 {
			t.Errorf("a write of %d bytes arrived changed, or %d times", size, r.disk.count(OpWrite))
		}
		p.roundTrip(0, 4096, 1)
	}
}

func TestSuspendInTheMiddleOfARefusedWrite(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := r.open()
	// In each case a write of only the second half would be valid.
	for code, h := range map[errno]header{
		errNoSpace: {kind: nbdproto.CmdWrite, cookie: 3, offset: rigSize - 512, length: 1024},
		errInvalid: {kind: nbdproto.CmdWrite, cookie: 3, length: 513},
	} {
		p.putAndAwait(append(h.bytes(), pattern(1, int(h.length)-512)...))
		r.resume(r.suspend(1))
		p.put(pattern(1, 512))
		p.expect(3, code)
	}
	if r.disk.count(OpWrite) != 0 {
		t.Error("a refused write reached the device")
	}
	p.roundTrip(0, 4096, 1)
}

func TestSuspendAnswersWhatTheDeviceHasAndKeepsTheRest(t *testing.T) {
	r := newRig(t, Limits{Requests: 2}, ExportConfig{})
	p := dial(t, r.listen("tcp", nil)).enter("disk")
	r.disk.hold(all)
	var stream []byte
	for i := range uint64(5) {
		stream = slices.Concat(stream, header{kind: nbdproto.CmdWrite, cookie: i, offset: 512 * i, length: 512}.bytes(), pattern(byte(i+1), 512))
	}
	p.put(stream)
	held := r.disk.take(t, 2)
	r.disk.hold(nil)
	go func() {
		for r.server.lookup("disk") != nil {
			time.Sleep(time.Millisecond)
		}
		for _, request := range held {
			r.disk.finish(request, nil)
		}
	}()
	conns := r.suspend(1)
	if n := r.disk.count(OpWrite); n != 2 {
		t.Errorf("the first server made %d writes", n)
	}
	r.resume(conns)
	for i := range 5 {
		p.expect(uint64(i), 0)
		if !bytes.Equal(r.disk.bytesAt(512*i, 512), pattern(byte(i+1), 512)) {
			t.Errorf("write %d is lost", i)
		}
	}
	p.roundTrip(0, 4096, 1)
}

func TestResumeKeepsTheContextsInTheirOrder(t *testing.T) {
	r := newEmptyRig(t, Limits{})
	offer := func(bitmaps ...DirtyBitmap) {
		var err error
		r.export, err = AddExport(r.server, ExportConfig{Name: "disk", Size: rigSize}, tracked{newMemory(rigSize), bitmaps})
		check(t, err)
	}
	narrow, wide := stripes("narrow", 512), stripes("wide", 1024)
	offer(narrow, wide)
	p := dial(t, r.addr)
	p.ask(nbdproto.OptStructured, nil, nbdproto.RepAck)
	p.contextNames(nbdproto.OptSetMeta, nbdproto.AllocationContext, nbdproto.BitmapPrefix+"narrow", nbdproto.BitmapPrefix+"wide")
	p.enter("disk")
	status := func() [][]byte {
		p.send(header{kind: nbdproto.CmdStatus, length: 4096}, 0)
		return p.statusChunks()
	}
	before := status()

	conn := r.suspend(1)[0]
	defer conn.Socket.Close()
	offer(wide)
	if err := r.export.Resume(conn); err == nil || !strings.Contains(err.Error(), "narrow") {
		t.Errorf("without a bitmap: %v", err)
	}
	r.suspend(0)
	offer(wide, narrow)
	check(t, r.export.Resume(conn))
	if after := status(); len(after) != 3 || !slices.EqualFunc(before, after, bytes.Equal) {
		t.Errorf("status %x, and before %x", after, before)
	}
}

func TestResumeRefusesAnotherExport(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := r.open()
	conn := r.suspend(1)[0]
	if _, err := r.export.Reserve("it is being restored"); !errors.Is(err, ErrClosed) {
		t.Errorf("reserving an export whose clients are suspended: %v", err)
	}
	for _, config := range []ExportConfig{
		{Name: "other", Size: rigSize},
		{Name: "disk", Size: rigSize / 2},
		{Name: "disk", Size: rigSize * 2},
		{Name: "disk", Size: rigSize, ReadOnly: true},
		{Name: "disk", Size: rigSize, BlockSize: 4096, Alignment: 512},
		{Name: "disk", Size: rigSize, Alignment: 1},
	} {
		e, _ := r.add(config)
		if err := e.Resume(conn); err == nil || !strings.Contains(err.Error(), "its client knows") {
			t.Errorf("%+v: %v", config, err)
		}
		check(t, e.Remove(patient(t)))
	}
	conn.Socket.Close()
	p.expectClosed()
}

func TestWriteOfAClientThatLeftDuringThePauseIsDropped(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		r := newRig(t, Limits{}, ExportConfig{})
		p := dial(t, r.listen(network, nil)).enter("disk")
		conn := r.suspend(1)[0]
		p.send(header{kind: nbdproto.CmdWrite, length: 512}, 1)
		p.Close()
		end := []unix.PollFd{{Fd: int32(conn.Socket.Fd()), Events: unix.POLLRDHUP}}
		eventually(t, "the end has arrived", func() bool { return anyHungUp(end, 0) })
		r.resume(nil)
		if err := r.export.Resume(conn); err == nil || !strings.Contains(err.Error(), "has left") {
			t.Errorf("%s: %v", network, err)
		}
		conn.Socket.Close()
	}
}

func TestSuspendClosesWhatCannotGoOn(t *testing.T) {
	r, certs := newRig(t, Limits{Stall: 50 * time.Millisecond}, ExportConfig{}), newCerts(t)
	secure := dial(t, r.listen("tcp", certs.load(t, "server"))).startTLS(certs.load(t, "client")).enter("disk")
	deaf := r.open()
	deaf.send(header{kind: nbdproto.CmdRead, length: rigSize}, 0)
	eventually(t, "the read has arrived", func() bool { return r.disk.count(OpRead) == 1 })
	sound := r.open()

	r.resume(r.suspend(1))
	sound.roundTrip(0, 512, 1)
	secure.expectClosed()
	r.awaitLog("a TLS connection cannot be passed on")
	r.awaitLog("stopped moving data")
}

func TestSuspendClosesAConnectionWithARequestUnanswered(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := r.open()
	r.disk.hold(all)
	p.send(header{kind: nbdproto.CmdWrite, length: 512}, 1)
	eventually(t, "the device has the write", func() bool { return r.disk.holding() == 1 })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if conns, err := r.export.Suspend(ctx); err == nil || len(conns) > 0 {
		t.Errorf("got %d connections, and %v", len(conns), err)
	}
	p.expectClosed()
}

// recordedState is of version 1, which every later release must read.
const recordedState = "\x00\x00\x00\x01\x00\x00\x00\x03\x00\x00\x00\x00\x00\x40\x00\x00\x00\x00\x02\x00\x00\x00\x00\x01\x00\x00\x00\x01" +
	"\x00\x00\x00\x04disk\x00\x00\x00\x0fbase:allocation\x25\x60"

func TestRecordedState(t *testing.T) {
	s, err := parseConnState([]byte(recordedState))
	check(t, err)
	want := promises{name: "disk", size: 4 << 20, blockSize: 512, alignment: 1, readOnly: true}
	if s.promises != want || !s.structured || !slices.Equal(s.contexts, []string{nbdproto.AllocationContext}) || string(s.unread) != "\x25\x60" {
		t.Errorf("got %#v", s)
	}
	for at, words := range map[int]string{3: "version 7", 7: "this release lacks", 27: "malformed"} {
		changed := []byte(recordedState)
		changed[at] = 7
		if _, err := parseConnState(changed); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("with byte %d changed: %v", at, err)
		}
	}
}

func FuzzConnState(f *testing.F) {
	f.Add([]byte(recordedState))
	f.Add(connState{}.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		s, err := parseConnState(b)
		if err == nil && !bytes.Equal(s.encode(), b) {
			t.Fatalf("%x is read as %#v", b, s)
		}
	})
}
