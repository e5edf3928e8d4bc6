//go:build guest

package rdma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// oneSegment is an arena.
type oneSegment []byte

func (s oneSegment) Segment(p []byte) (int, []byte, bool) {
	return 0, s, uintptr(unsafe.Pointer(&p[0]))-uintptr(unsafe.Pointer(&s[0])) < uintptr(len(s))
}

// rdmaEnd is a started connection, whose sink copies what arrives into frames.
type rdmaEnd struct {
	*conn
	frames chan transport.Frame
	gate   sync.Mutex // held by a test to make the sink slow
	result chan error
	stop   func()
}

func (e *rdmaEnd) Drained() {}

func (e *rdmaEnd) Receive(f transport.Frame) error {
	e.gate.Lock()
	defer e.gate.Unlock()
	f.Header = bytes.Clone(f.Header)
	if f.Buf == nil {
		f.Data = bytes.Clone(f.Data)
	}
	e.frames <- f
	return nil
}

func (e *rdmaEnd) post(f transport.Frame) {
	e.Send(f)
	e.Flush()
}

func (e *rdmaEnd) take(t *testing.T) transport.Frame {
	t.Helper()
	select {
	case f := <-e.frames:
		return f
	case err := <-e.result:
		t.Fatalf("the connection ended: %v", err)
	case <-time.After(time.Minute):
		t.Fatal("no frame came")
	}
	return transport.Frame{}
}

func (e *rdmaEnd) locked(f func() bool) func() bool {
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return f()
	}
}

const (
	rdmaTestData = 128 << 10
	probeMark    = 0xa5
)

// rdmaPair connects over path 0. The client's arena is registered already.
func rdmaPair(t *testing.T, slots int) (client, server *rdmaEnd, arena oneSegment) {
	arena, err := mapRDMA(rdmaTestData)
	must(t, err)
	t.Cleanup(func() { unmapRDMA(arena) })
	stack := New(arena, 0, zerolog.Nop())
	l, err := stack.Listen(netip.MustParseAddrPort("10.0.0.1:0"))
	must(t, err)
	defer l.Close()
	accepted := make(chan transport.Conn)
	go func() {
		c, _ := l.Accept()
		accepted <- c
	}()
	dialled, err := stack.Dial(t.Context(), netip.MustParseAddr("10.0.0.2"), netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(l.Port())))
	must(t, err)
	var ends [2]*rdmaEnd
	var keys [2][]byte
	for i, c := range []transport.Conn{dialled, <-accepted} {
		ends[i] = &rdmaEnd{conn: c.(*conn), frames: make(chan transport.Frame, 4096), result: make(chan error, 1)}
		keys[i], err = c.Prepare(transport.Geometry{Server: i == 1, Slots: slots, MaxData: rdmaTestData})
		must(t, err)
	}
	ends[0].exposed.Mem[0] = probeMark // the probe sends the start of the reply ring
	for i, e := range ends {
		must(t, e.Start(keys[1-i]))
		var running sync.WaitGroup
		running.Go(func() { e.result <- e.Run(e) })
		e.stop = sync.OnceFunc(func() {
			e.Abort(transport.ErrClosed)
			running.Wait()
			e.Release()
		})
		t.Cleanup(e.stop)
	}
	eventually(t, "the arena is registered", ends[0].locked(func() bool {
		_, ready := ends[0].arenaKey(arena)
		return ready
	}))
	return ends[0], ends[1], arena
}

func filled(value byte) []byte { return bytes.Repeat([]byte{value}, rdmaTestData) }

// With relaxed ordering, a probe in a slot could land on top of the first request.
func TestGuestRDMAProbeAvoidsTheSlots(t *testing.T) {
	const slots = 2
	client, server, _ := rdmaPair(t, slots)
	if !client.link.Info().RelaxedOrdering {
		t.Fatal("the ends have not agreed on relaxed ordering")
	}
	if at, end := bytes.IndexByte(server.exposed.Mem, probeMark), slots*server.layout.step; at < end {
		t.Errorf("the probe landed at %d, and the slots end at %d", at, end)
	}
}

func TestGuestRDMARepliesWaitForASlowClient(t *testing.T) {
	const slots = 2 * replyRingSize / rdmaTestData
	client, server, _ := rdmaPair(t, slots)
	client.gate.Lock()
	open := sync.OnceFunc(client.gate.Unlock)
	defer open()
	for slot := range slots {
		client.post(transport.Frame{Kind: transport.KindRequest, Slot: slot})
	}
	for range slots {
		f := server.take(t)
		copy(f.Buf.Mem, filled(byte(f.Slot)))
		server.post(transport.Frame{Kind: transport.KindReply, Slot: f.Slot, Data: f.Buf.Mem, Buf: f.Buf})
		f.Buf.Drop()
	}
	if server.locked(func() bool { return server.next == len(server.queue) })() {
		t.Fatal("the server sent more than the ring holds")
	}
	eventually(t, "a reply arrives", client.Heard)
	if !client.Heard() {
		t.Error("unread replies do not count as a sign of life")
	}
	open()
	for slot := range slots {
		if f := client.take(t); f.Slot != slot || !bytes.Equal(f.Data, filled(byte(slot))) {
			t.Fatalf("reply %d is for slot %d, or damaged", slot, f.Slot)
		}
	}
	eventually(t, "the client hears nothing", func() bool { return !client.Heard() })
}

func TestGuestRDMADetach(t *testing.T) {
	const slots = sendDepth + 2
	client, server, arena := rdmaPair(t, slots)
	copy(arena, filled(1))
	heal := impair(t, "cut", "0")
	for slot := range slots {
		client.post(transport.Frame{Kind: transport.KindRequest, Slot: slot, Data: arena[slot*512:][:512]})
	}
	if client.Detach(0) {
		t.Error("detached a request that the NIC still reads")
	}
	if !client.Detach(slots - 1) {
		t.Error("cannot detach a request that is only queued")
	}
	clear(arena[(slots-1)*512:])
	heal()
	for slot := range slots {
		f := server.take(t)
		if f.Slot != slot || !bytes.Equal(f.Data, filled(1)[:512]) {
			t.Fatalf("request %d is for slot %d, or damaged", slot, f.Slot)
		}
		f.Buf.Drop()
	}
	// This one was sent unsignalled, and nothing follows it.
	eventually(t, "the last direct request detaches", func() bool { return client.Detach(slots - 2) })
}

func TestGuestRDMAReleaseOnACutPath(t *testing.T) {
	before := ibverbs.Registered()
	client, server, arena := rdmaPair(t, 4)
	client.post(transport.Frame{Kind: transport.KindRequest, Slot: 1, Data: filled(7)})
	kept := server.take(t).Buf
	impair(t, "cut", "0")
	client.post(transport.Frame{Kind: transport.KindRequest, Slot: 2, Data: arena})
	server.post(transport.Frame{Kind: transport.KindReply, Slot: 1, Data: kept.Mem, Buf: kept})
	client.stop()
	server.stop()
	if left := ibverbs.Registered() - before; left != 0 || !client.Detach(2) {
		t.Errorf("%d bytes are still registered, or the request is still attached", left)
	}
	mapped := func(b *transport.Buffer) bool { return unix.Msync(b.Mem, unix.MS_ASYNC) == nil }
	if !bytes.Equal(kept.Mem, filled(7)) || mapped(&server.buffers[0]) || mapped(&server.buffers[2]) {
		t.Error("a retained buffer must stay, and only that one")
	}
	kept.Drop()
	if mapped(kept) {
		t.Error("the buffer outlives its last reference")
	}
}

func TestGuestRDMAReplyFromAnotherConnectionsBuffer(t *testing.T) {
	oldClient, oldServer, _ := rdmaPair(t, 2)
	client, server, _ := rdmaPair(t, 2)
	oldClient.post(transport.Frame{Kind: transport.KindRequest, Slot: 1, Data: filled(9)})
	buf := oldServer.take(t).Buf
	oldServer.stop()
	server.Send(transport.Frame{Kind: transport.KindReply, Slot: 1, Data: buf.Mem, Buf: buf})
	buf.Drop()
	server.Flush()
	if !bytes.Equal(client.take(t).Data, filled(9)) || buf.Refs() != 0 {
		t.Errorf("the reply is damaged, or its buffer keeps %d references", buf.Refs())
	}
}

func TestGuestRDMABadFramesEndTheConnection(t *testing.T) {
	head := func(f transport.Frame, change func([]byte)) []byte {
		p := make([]byte, headLen)
		transport.AppendFrame(p[:0], &f)
		if change != nil {
			change(p)
		}
		return p
	}
	request := transport.Frame{Kind: transport.KindRequest}
	for want, bad := range map[string]struct {
		op    ibverbs.Op
		imm   uint32
		bytes []byte
	}{
		"permit 4294967295":      {ibverbs.OpWriteImm, 1<<32 - 1, head(request, nil)},
		"one for 0 was":          {ibverbs.OpWriteImm, 0, head(transport.Frame{Kind: transport.KindRequest, Slot: 1}, nil)},
		"a payload of":           {ibverbs.OpWriteImm, 0, head(request, func(p []byte) { p[11] = 1 })},
		"cut short":              {ibverbs.OpWriteImm, 0, head(request, func(p []byte) { p[2] = 255 })},
		"outside the landing":    {ibverbs.OpSend, 0, head(request, nil)},
		"a message of 3 bytes":   {ibverbs.OpSend, 0, []byte("GET")},
		"has read 128 bytes of ": {ibverbs.OpSend, 0, binary.LittleEndian.AppendUint64(nil, 128)},
	} {
		client, server, _ := rdmaPair(t, 2)
		client.mu.Lock()
		out := client.takeBounce(len(bad.bytes))
		copy(out.Mem, bad.bytes)
		client.stage(ibverbs.Work{Op: bad.op, Imm: bad.imm, To: client.peer.first, Parts: [2]ibverbs.Buffer{out}}, false)
		client.mu.Unlock()
		client.Flush()
		if err := <-server.result; !errors.Is(err, transport.ErrProtocol) || !strings.Contains(err.Error(), want) || len(server.frames) > 0 {
			t.Errorf("want %q and no frame, got %v and %d", want, err, len(server.frames))
		}
	}
}
