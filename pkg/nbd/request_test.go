package nbd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestCommandsReachTheDevice(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := r.open()
	for _, h := range []header{
		{kind: nbdproto.CmdWrite, flags: nbdproto.CmdFlagFUA, offset: 512, length: 1024},
		{kind: nbdproto.CmdFlush, flags: nbdproto.CmdFlagFUA},
		{kind: nbdproto.CmdTrim, length: rigSize},
		{kind: nbdproto.CmdWrite, offset: rigSize}, // empty
		{kind: nbdproto.CmdZero, flags: nbdproto.CmdFlagNoHole | nbdproto.CmdFlagFastZero, length: 512},
		{kind: nbdproto.CmdZero, flags: nbdproto.CmdFlagFUA, length: 512},
	} {
		p.send(h, 1)
		p.expect(0, 0)
	}
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	equal(t, r.disk.seen,
		describe(OpWrite, 512, 1024, true, false, false),
		describe(OpFlush, 0, 0, false, false, false),
		describe(OpTrim, 0, rigSize, false, false, false),
		describe(OpZero, 0, 512, false, true, true),
		describe(OpZero, 0, 512, true, false, false))
	if r.disk.uses < 2 {
		t.Error("no request's state was used again")
	}
}

func TestRefusals(t *testing.T) {
	const size = 40 << 20
	r := newEmptyRig(t, Limits{})
	disk := newMemory(512) // reaching it with these ranges would panic
	for name, readOnly := range map[string]bool{"rw": false, "ro": true} {
		_, err := AddExport(r.server, ExportConfig{Name: name, Size: size, ReadOnly: readOnly}, disk)
		check(t, err)
	}
	rw, ro := dial(t, r.addr).enter("rw"), dial(t, r.addr).enter("ro")
	for i, c := range []struct {
		p    *peer
		h    header
		want errno
	}{
		{rw, header{kind: nbdproto.CmdWrite, offset: size - 512, length: 1024}, 28},
		{rw, header{kind: nbdproto.CmdWrite, offset: math.MaxUint64 - 511, length: 1024}, 28},
		{rw, header{kind: nbdproto.CmdZero, length: math.MaxUint32 - 511}, 28},
		{rw, header{kind: nbdproto.CmdRead, offset: size, length: 512}, 22},
		{rw, header{kind: nbdproto.CmdTrim, offset: 1 << 63, length: 512}, 22},
		{rw, header{kind: nbdproto.CmdRead, length: MaxPayload + 512}, 22},
		{rw, header{kind: nbdproto.CmdWrite, length: MaxPayload + 512}, 22},
		{rw, header{kind: nbdproto.CmdWrite, offset: 1, length: 512}, 22},
		{rw, header{kind: nbdproto.CmdRead, length: 511}, 22},
		{rw, header{kind: nbdproto.CmdWrite, flags: nbdproto.CmdFlagNoHole, length: 512}, 22},
		{rw, header{kind: nbdproto.CmdRead, flags: nbdproto.CmdFlagDF, length: 512}, 22},
		{rw, header{kind: nbdproto.CmdFlush, flags: 1 << 15}, 22},
		{rw, header{kind: nbdproto.CmdStatus, length: 512}, 22},
		{rw, header{kind: 99, length: 512}, 22},
		{ro, header{kind: nbdproto.CmdWrite, length: 512}, 1},
		{ro, header{kind: nbdproto.CmdTrim, length: 512}, 1},
		{ro, header{kind: nbdproto.CmdZero, length: 512}, 1},
	} {
		c.h.cookie = uint64(i)
		c.p.send(c.h, 0xee)
		c.p.expect(uint64(i), c.want)
	}
	rw.roundTrip(0, 512, 1)
	if n := disk.count(OpWrite) + disk.count(OpTrim) + disk.count(OpZero); n != 1 {
		t.Errorf("%d changes reached the device", n)
	}
	rw.put(pattern('x', requestSize))
	rw.expectClosed()
	r.awaitLog("not an NBD request")
}

func TestDeviceErrors(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.disk.hold(all)
	p := r.open()
	read, fast := header{kind: nbdproto.CmdRead, length: 512}, header{kind: nbdproto.CmdZero, flags: nbdproto.CmdFlagFastZero, length: 512}
	for _, c := range []struct {
		h    header
		err  error
		want errno
	}{
		{read, errors.New("anything"), 5},
		{read, fmt.Errorf("member 2: %w", syscall.ENOSPC), 28},
		{read, syscall.EDQUOT, 28},
		{read, syscall.EROFS, 1},
		{read, syscall.ESHUTDOWN, 108},
		{read, errors.ErrUnsupported, 5},
		{fast, errors.ErrUnsupported, 95},
		{fast, syscall.ENOTSUP, 95},
	} {
		p.send(c.h, 0)
		r.disk.take(t, 1)[0].Complete(c.err, nil)
		p.expect(0, c.want)
	}
	p.send(read, 0)
	last := r.disk.take(t, 1)[0]
	last.Complete(fmt.Errorf("restarting: %w", ErrDisconnect), nil)
	p.expectClosed()

	defer func() {
		if recover() == nil {
			t.Error("a second Complete went unnoticed")
		}
	}()
	last.Complete(nil, nil)
}

func TestStructuredReplies(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	p := dial(t, r.addr).structured("disk")
	p.send(header{kind: nbdproto.CmdWrite, offset: 1024, length: 1536}, 7)
	p.expect(0, 0)
	p.send(header{kind: nbdproto.CmdRead, flags: nbdproto.CmdFlagDF | nbdproto.CmdFlagFUA, offset: 1024, length: 512}, 0)
	p.expectChunk(nbdproto.ChunkData, append(be.AppendUint64(nil, 1024), pattern(7, 512)...))
	p.send(header{kind: nbdproto.CmdRead}, 0)
	p.expectChunk(nbdproto.ChunkNone, nil)
	p.send(header{kind: nbdproto.CmdRead, offset: rigSize, length: 512}, 0)
	p.expectChunk(nbdproto.ChunkError, []byte{0, 0, 0, 22, 0, 0})
	p.send(header{kind: nbdproto.CmdStatus, length: 4096}, 0)
	p.expectChunk(nbdproto.ChunkStatus, words(contextID(0), 1024, 3, 1536, 0, 1536, 3))
	p.send(header{kind: nbdproto.CmdStatus, flags: nbdproto.CmdFlagOne, offset: 1024, length: 4096}, 0)
	p.expectChunk(nbdproto.ChunkStatus, words(contextID(0), 1536, 0))
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = be.AppendUint32(b, v)
	}
	return b
}

// fixedMap gives the same extents for any range.
type fixedMap []Extent

func (m fixedMap) Extents(context.Context, int64, int64) ([]Extent, error) { return m, nil }

func encodeExtents(extents fixedMap, length int64) ([]byte, error) {
	list := extentList{left: length, limit: maxExtents}
	e := &Export{mapper: extents}
	if err := e.describeAllocation(context.Background(), 0, &list); err != nil {
		return nil, err
	}
	return list.encoded, list.check(512)
}

func TestEncodeExtents(t *testing.T) {
	got, err := encodeExtents([]Extent{{Length: 512, Zero: true}, {Length: 1 << 40, Hole: true}, {}}, 2048)
	if err != nil || !bytes.Equal(got, words(512, nbdproto.StateZero, 1536, nbdproto.StateHole)) {
		t.Errorf("got %x, %v", got, err)
	}
	many := make([]Extent, 2*maxExtents)
	for i := range many {
		many[i] = Extent{Length: 512, Hole: i%2 == 0}
	}
	if got, err := encodeExtents(many, 1<<30); err != nil || len(got) != 8*maxExtents {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	for _, bad := range [][]Extent{nil, {{}}, {{Length: -512}}, {{Length: 100}}} {
		if _, err := encodeExtents(bad, 2048); err == nil {
			t.Errorf("%v was accepted", bad)
		}
	}
}

func TestRepliesGoOutOfOrderWhenTheBatchIsFlushed(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.disk.hold(all)
	p := r.open()
	p.put(header{kind: nbdproto.CmdFlush, cookie: 1}.bytes(), header{kind: nbdproto.CmdFlush, cookie: 2}.bytes(), header{kind: nbdproto.CmdDisc}.bytes())
	held := r.disk.take(t, 2)
	var b sched.Batch
	held[1].Complete(nil, &b)
	held[0].Complete(nil, &b)
	b.Flush()
	p.expect(2, 0)
	p.expect(1, 0)
	p.expectClosed()
}

// deferred completes its requests only when the batch that they came in is flushed.
type deferred struct {
	*memory
	queue   []*testRequest
	batches chan int
}

func (d *deferred) Submit(r *testRequest, b *sched.Batch) {
	d.queue = append(d.queue, r)
	b.Add(d)
}

func (d *deferred) Flush() {
	d.batches <- len(d.queue)
	for _, r := range d.queue {
		d.finish(r, nil)
	}
	d.queue = nil
}

func TestArrivalsShareABatchThatIsFlushedBeforeBlocking(t *testing.T) {
	r := newEmptyRig(t, Limits{Requests: 8})
	d := &deferred{memory: newMemory(512), batches: make(chan int, 20)}
	_, err := AddExport(r.server, ExportConfig{Size: 512}, d)
	check(t, err)
	p := dial(t, r.addr).enter("")
	// The reader blocks first on its limit, and then in the middle of a payload.
	p.put(bytes.Repeat(header{kind: nbdproto.CmdFlush}.bytes(), 11), header{kind: nbdproto.CmdWrite, length: 512}.bytes())
	p.get(11 * 16)
	if first, second := <-d.batches, <-d.batches; first != 8 || second != 3 {
		t.Errorf("batches of %d and %d", first, second)
	}
}

// lender hands out memory for small payloads only.
type lender struct {
	*memory
	out   map[*byte]int
	loans int
}

func (l *lender) Alloc(n int) []byte {
	if n > 64<<10 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	buf := make([]byte, n+7)
	l.out[&buf[0]] = len(buf)
	return buf
}

func (l *lender) Free(buf []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out[&buf[0]] != len(buf) {
		panic("freed what was not lent")
	}
	delete(l.out, &buf[0])
}

func (l *lender) Submit(r *testRequest, b *sched.Batch) {
	l.mu.Lock()
	if l.out[&r.Data[0]] > 0 {
		l.loans++
	}
	l.mu.Unlock()
	l.memory.Submit(r, b)
}

func TestAllocator(t *testing.T) {
	r := newEmptyRig(t, Limits{})
	l := &lender{memory: newMemory(rigSize), out: map[*byte]int{}}
	e, err := AddExport(r.server, ExportConfig{Size: rigSize}, l)
	check(t, err)
	p := dial(t, r.addr).enter("")
	p.roundTrip(0, 64<<10, 1)
	p.roundTrip(0, 1<<20, 2)
	p.put(header{kind: nbdproto.CmdWrite, length: 4096}.bytes(), pattern(3, 100))
	check(t, p.Conn.(*net.UnixConn).CloseWrite())
	p.expectClosed()
	check(t, e.Remove(patient(t)))
	if l.loans != 2 || len(l.out) != 0 || l.data[0] != 2 {
		t.Errorf("%d requests had lent memory, %d buffers are out, the disk holds %d", l.loans, len(l.out), l.data[0])
	}
}

// scattered completes each request on a goroutine of its own.
type scattered struct{ *memory }

func (s scattered) Submit(r *testRequest, b *sched.Batch) {
	if r.cookie%3 == 0 {
		s.finish(r, b)
	} else {
		go s.finish(r, nil)
	}
}

func TestPipelinedClientsUnderTightLimits(t *testing.T) {
	const count, span = 40, 80 << 10
	r := newEmptyRig(t, Limits{Requests: 16, ConnBytes: 512 << 10, TotalBytes: 256 << 10, Stall: patience})
	_, err := AddExport(r.server, ExportConfig{Size: 3 * count * span, Alignment: 1}, scattered{newMemory(3 * count * span)})
	check(t, err)
	certs := newCerts(t)
	var wg sync.WaitGroup
	for n, p := range []*peer{
		dial(t, r.addr),
		dial(t, r.listen("tcp", nil)),
		dial(t, r.listen("tcp", certs.load(t, "server"))).startTLS(certs.load(t, "client")),
	} {
		p.enter("")
		random := rand.New(rand.NewPCG(1, uint64(n)))
		data := make([][]byte, count)
		var writes, reads []byte
		for i := range data {
			data[i] = make([]byte, 1+random.IntN(span>>random.IntN(8)))
			_, _ = rand.NewChaCha8([32]byte{byte(n), byte(i)}).Read(data[i])
			h := header{kind: nbdproto.CmdWrite, cookie: uint64(i), offset: uint64((n*count + i) * span), length: uint32(len(data[i]))}
			writes = append(append(writes, h.bytes()...), data[i]...)
			h.kind = nbdproto.CmdRead
			reads = append(reads, h.bytes()...)
		}
		wg.Go(func() {
			for len(writes) > 0 {
				piece := min(len(writes), 1+random.IntN(span>>random.IntN(12)))
				p.put(writes[:piece])
				writes = writes[piece:]
			}
			p.get(16 * count)
			const repeats = 10 // more than a socket holds
			p.put(bytes.Repeat(reads, repeats))
			for range count * repeats {
				if i, code := p.simple(); code != 0 || !bytes.Equal(p.get(len(data[i])), data[i]) {
					t.Errorf("client %d: read %d has error %d or other data", n, i, code)
				}
			}
		})
	}
	wg.Wait()
}
