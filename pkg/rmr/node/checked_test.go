//go:build !race

package node

import (
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// flatDisk keeps the data in one slice, since the simulated disk allocates.
type flatDisk struct {
	*simdisk.Handle
	data []byte
}

func (d flatDisk) Reserve(_, _ int64) error               { return nil }
func (d flatDisk) WriteDurable(p []byte, off int64) error { return d.WriteAt(p, off) }

func (d flatDisk) ReadAt(p []byte, off int64) error {
	copy(p, d.data[off-store.DataOffset:])
	return nil
}

func (d flatDisk) WriteAt(p []byte, off int64) error {
	copy(d.data[off-store.DataOffset:], p)
	return nil
}

// The race detector makes pools forget, so this runs only without it.
func TestCheckingAllocatesNothing(t *testing.T) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	handle := simdisk.New(simdisk.Options{}).Open(nil)
	s, err := store.Format(handle, store.Header{Size: testSize, ChunkSize: testChunk, BlockSize: 512, Checksums: true}, nil)
	must(err)
	c := &checkedData{raw: dataArea{flatDisk{handle, make([]byte, testSize)}}, poolSize: new(atomic.Int64)}
	c.poolSize.Store(testSize)
	c.table.Store(sums.NewCache(sched.OrSystem(nil), 1<<20).Open(handle, s))
	p := blockOf("a")
	must(c.write(p, 0, false))

	for name, request := range map[string]func(){
		"reading a block":  func() { must(c.read(p, 0)) },
		"reading a sector": func() { must(c.read(p[:512], 512)) },
		"writing a block":  func() { must(c.write(p, 0, true)) },
		"writing a sector": func() { must(c.write(p[:512], 512, false)) },
		"writing at once": func() {
			held, ok := c.tryClaim(0, store.SumBlock)
			if !ok {
				t.Fatal("the claim is refused")
			}
			held.end(p, nil)
		},
	} {
		if allocations := testing.AllocsPerRun(100, request); allocations != 0 {
			t.Errorf("%s takes %v allocations", name, allocations)
		}
	}
}
