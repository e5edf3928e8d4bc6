package sums

import (
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

// A full disk still takes writes to the blocks and pages that have their space.
func TestTheBoundHoldsWhileAPageFindsNoSpace(t *testing.T) {
	const bound, pages = 16, 200
	r := newRig(t, cacheOf(bound), pages)
	r.setHook(func(op simdisk.Op, off int64) error {
		if op == simdisk.OpReserve && off == r.store.SumPlace().Offset {
			return syscall.ENOSPC
		}
		return nil
	})
	r.must(r.Lock(one(0), make([]store.SumEntry, 1)))
	r.Correct(one(0), []store.SumEntry{{Sum: 5}})
	r.Unlock(one(0))
	for page := int64(1); page < pages; page++ {
		r.put(one(page*perPage), 7)
	}
	expectWithin(t, r.cache, bound)

	r.hook.Store(nil)
	r.reload()
	r.expect(0, 5)
}

// deafToZeroing reports success for a zeroing, and does nothing.
type deafToZeroing struct{ Disk }

func (deafToZeroing) Zero(_, _ int64, _ bool) error { return nil }

// Such a disk keeps the old data too, which the old sums would vouch for.
func TestADroppedZeroingBringsBackNoOldSums(t *testing.T) {
	r := newRig(t, cacheOf(4), 1)
	r.Table = r.cache.Open(deafToZeroing{r.disk}, r.store)
	r.put(one(0), 7)
	r.reload()
	r.put(one(0), 0)
	r.reload()
	r.expect(0, 0)
}
