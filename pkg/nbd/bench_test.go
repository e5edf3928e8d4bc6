package nbd

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

type instant struct{}

func (instant) Submit(r *Request[struct{}], b *sched.Batch) { r.Complete(nil, b) }

// BenchmarkRequests has a client on a Unix socket and a device that does
// nothing. It fails if requests allocate.
func BenchmarkRequests(b *testing.B) {
	for name, kind := range map[string]uint16{"read": nbdproto.CmdRead, "write": nbdproto.CmdWrite} {
		for _, c := range []struct{ size, depth int }{{4096, 1}, {4096, 32}, {mib, 8}} {
			b.Run(fmt.Sprintf("%s/%dKiB/depth%d", name, c.size>>10, c.depth), func(b *testing.B) {
				benchmarkRequests(b, header{kind: kind, length: uint32(c.size)}, c.depth)
			})
		}
	}
}

func benchmarkRequests(b *testing.B, h header, depth int) {
	r := newEmptyRig(b, Limits{})
	_, err := AddExport(r.server, ExportConfig{Size: rigSize}, instant{})
	check(b, err)
	p := dial(b, r.addr).enter("")
	check(b, p.SetDeadline(time.Time{}))
	requests := bytes.Repeat(append(h.bytes(), make([]byte, h.payload())...), depth)
	replies := make([]byte, depth*(16+int(h.length)-int(h.payload())))
	run := func(n int) (allocations uint64) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for ; n > 0; n -= depth {
			_, err := p.Write(requests)
			if err == nil {
				_, err = io.ReadFull(p.Conn, replies)
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	run(20 * depth)
	b.SetBytes(int64(h.length))
	b.ReportAllocs()
	b.ResetTimer()
	if n := run(b.N); n > 100+uint64(b.N)/1000 { // the runtime makes a few of its own
		b.Errorf("%d allocations in %d requests", n, b.N)
	}
	b.StopTimer()
}
