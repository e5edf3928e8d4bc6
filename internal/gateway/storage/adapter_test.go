package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// echoPool answers at once, and remembers the last request.
type echoPool struct {
	mu      sync.Mutex
	last    rmr.Request
	batched bool
	err     error
}

func (p *echoPool) Submit(r *rmr.Request, b *sched.Batch) {
	p.mu.Lock()
	p.last.Op, p.last.Offset, p.last.Length, p.last.FUA, p.last.NoHole = r.Op, r.Offset, r.Length, r.FUA, r.NoHole
	p.batched = b != nil
	err := p.err
	p.mu.Unlock()
	r.Done(err, b)
}

// Extent alternates between data and holes of 4 KiB.
func (p *echoPool) Extent(offset, _ int64) (int64, bool, error) {
	return 4096, offset/4096%2 == 1, p.err
}

func dialAdapter(t testing.TB, pool Target, stats *Stats) *nbdtest.Client {
	arena := rtrs.NewEndpoint(rtrs.Config{})
	server := nbd.NewServer(nbd.Config{})
	t.Cleanup(func() {
		check(t, server.Shutdown(context.Background()))
		arena.Close()
	})
	_, err := nbd.AddExport(server, nbd.ExportConfig{Size: 1 << 40}, NewAdapter(pool, arena, stats))
	check(t, err)
	l, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	check(t, err)
	go func() { _ = server.Serve(l) }()
	c, err := nbdtest.Dial("unix", l.Addr().String(), "")
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestAdapterTranslates(t *testing.T) {
	pool := new(echoPool)
	c := dialAdapter(t, pool, nil)
	// In this order, a flag that stuck to the pooled request would show.
	for _, step := range []struct {
		command     uint32
		op          rmr.Op
		fua, noHole bool
	}{
		{nbdtest.Zero | nbdtest.NoHole | nbdtest.FUA, rmr.OpZero, true, true},
		{nbdtest.Trim, rmr.OpTrim, false, false},
		{nbdtest.Write | nbdtest.FUA, rmr.OpWrite, true, false},
		{nbdtest.Write, rmr.OpWrite, false, false},
		{nbdtest.Read, rmr.OpRead, false, false},
	} {
		check(t, c.Do(step.command, make([]byte, 1024), 1<<39))
		pool.mu.Lock()
		if r := &pool.last; r.Op != step.op || r.FUA != step.fua || r.NoHole != step.noHole || r.Offset != 1<<39 || r.Length != 1024 || !pool.batched {
			t.Errorf("command %#x became %+v, batched %v", step.command, r, pool.batched)
		}
		pool.mu.Unlock()
	}
}

func TestAdapterErrors(t *testing.T) {
	for cause, want := range map[error]error{
		syscall.ENOSPC: syscall.ENOSPC, rmr.ErrUnavailable: syscall.EIO, rmr.ErrFenced: syscall.EIO, rmr.ErrDataLost: syscall.EIO,
		rmr.ErrClosed: io.EOF, // no answer, so that the kernel sends it again
	} {
		c := dialAdapter(t, &echoPool{err: fmt.Errorf("pool vol: %w", cause)}, nil)
		if err := c.Do(nbdtest.Write, make([]byte, 512), 0); !errors.Is(err, want) {
			t.Errorf("for %v the client gets %v, want %v", cause, err, want)
		}
	}
}

func TestAdapterAllocatesNothing(t *testing.T) {
	for _, stats := range []*Stats{nil, NewStats()} {
		c, p := dialAdapter(t, new(echoPool), stats), make([]byte, 4096)
		if n := testing.AllocsPerRun(500, func() {
			check(t, c.Do(nbdtest.Write, p, 0))
			check(t, c.Do(nbdtest.Read, p, 0))
		}); n != 0 {
			t.Errorf("%v allocations for a write and a read; metrics: %v", n, stats != nil)
		}
	}
}

func TestExtents(t *testing.T) {
	a := &Adapter{pool: new(echoPool)}
	got, err := a.Extents(t.Context(), 0, 8192)
	if want := []nbd.Extent{{Length: 4096}, {Length: 4096, Hole: true, Zero: true}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, _ = a.Extents(t.Context(), 0, 1<<32); len(got) != maxExtents {
		t.Errorf("%d extents in one answer", len(got))
	}
}

func TestHistogramBoundsAreInclusive(t *testing.T) {
	for v, want := range map[uint64]int{0: 0, 512: 0, 513: 1, 1024: 1, 4096: 3, 4097: 4, nbd.MaxPayload: sizeBounds - 1, 1 << 62: buckets - 1} {
		var h histogram
		h.add(v, firstSize)
		if got := slices.Index(h.load(), 1); got != want {
			t.Errorf("%d is in bucket %d, want %d", v, got, want)
		}
	}
}
