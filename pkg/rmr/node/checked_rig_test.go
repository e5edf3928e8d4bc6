package node

import (
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// checkedRig is a store's data and checksums without a member. Its peers say what the test
// has put in peers, in the words of heard.
type checkedRig struct {
	*checkedData
	t      *testing.T
	medium *simdisk.Medium
	stored *store.Store
	peers  string
}

func newCheckedRig(t *testing.T) *checkedRig {
	r := &checkedRig{t: t, medium: simdisk.New(simdisk.Options{})}
	disk := r.medium.Open(nil)
	s, err := store.Format(disk, store.Header{Size: testSize, ChunkSize: testChunk, BlockSize: 512, Checksums: true}, nil)
	r.must(err)
	r.checkedData = &checkedData{raw: dataArea{disk}, poolSize: new(atomic.Int64), member: r}
	r.poolSize.Store(testSize)
	r.stored = s
	r.table.Store(r.openTable())
	return r
}

// openTable returns the table as the disk has it.
func (r *checkedRig) openTable() *sums.Table {
	return sums.NewCache(sched.OrSystem(nil), 1<<20).Open(r.medium.Open(nil), r.stored)
}

func (r *checkedRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *checkedRig) ask(audience, int64, int64) (*evidence, error) { return heard(r.t, r.peers), nil }
func (r *checkedRig) flush() error                                  { return nil }
func (r *checkedRig) failWrite(cause error) error                   { return cause }
