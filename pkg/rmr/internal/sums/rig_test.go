package sums

import (
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const perPage = store.PageEntries

type diskHook func(op simdisk.Op, off int64) error

// rig is a table on a disk of its own.
type rig struct {
	*Table
	t      *testing.T
	medium *simdisk.Medium
	disk   *simdisk.Handle
	store  *store.Store
	hook   atomic.Pointer[diskHook]
}

func cacheOf(pages int64) *Cache { return NewCache(sched.OrSystem(nil), pages*pageMemory) }

func newRig(t *testing.T, c *Cache, pages int64) *rig {
	r := &rig{t: t, medium: simdisk.New(simdisk.Options{})}
	r.disk = r.medium.Open(func(op simdisk.Op, off, _ int64) error {
		if hook := r.hook.Load(); hook != nil {
			return (*hook)(op, off)
		}
		return nil
	})
	var err error
	r.store, err = store.Format(r.disk, store.Header{
		Name: "vol", Size: pages * perPage * store.SumBlock, ChunkSize: 128 << 10, BlockSize: 512, Checksums: true,
	}, nil)
	r.must(err)
	r.Table = c.Open(r.disk, r.store)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) setHook(hook diskHook) { r.hook.Store(&hook) }

func one(block int64) Span { return Span{block, block + 1} }

// put does what a write does, and gives all the blocks one sum.
func (r *rig) put(s Span, sum uint32) {
	r.t.Helper()
	entries := make([]store.SumEntry, s.Len())
	claimed := r.TryLock(s)
	if !claimed {
		r.must(r.Lock(s, entries))
		r.must(r.Reserve(s))
	}
	for i := range entries {
		entries[i] = store.SumEntry{Sum: sum}
	}
	r.SetAndUnlock(s, entries)
}

func (r *rig) expect(block int64, sum uint32) {
	r.t.Helper()
	var got [1]store.SumEntry
	r.must(r.Get(one(block), got[:]))
	if got[0] != (store.SumEntry{Sum: sum}) {
		r.t.Fatalf("block %d has %+v, want the sum %d", block, got[0], sum)
	}
}

// reload saves the table, and forgets what it has cached.
func (r *rig) reload() {
	r.t.Helper()
	r.must(r.Save(func(Span) bool { return true }))
	r.must(r.disk.Sync())
	r.expectAtRest()
	r.Reset(r.store)
}

// expectAtRest demands that no pin, lock or change is left.
func (r *rig) expectAtRest() {
	r.t.Helper()
	for index, p := range r.pages {
		if p.pins != 0 || p.dirty() || p.writing || !p.ready || p.locked != (page{}).locked {
			r.t.Fatalf("page %d has %d pins and the locks %x; dirty %v, ready %v", index, p.pins, p.locked, p.dirty(), p.ready)
		}
	}
}

// grow grows the store as a member does, and calls meanwhile before the table leaves its old place.
func (r *rig) grow(pages int64, meanwhile func()) {
	r.t.Helper()
	size := pages * perPage * store.SumBlock
	r.must(r.disk.Grow(r.store.GrowDiskSize(size)))
	r.must(r.CopyTo(r.store.SumPlaceAfterGrow(size)))
	meanwhile()
	r.must(r.store.PrepareGrow(size, nil, 1, store.GrowHooks{Sync: r.disk.Sync, Moved: func() { r.EndMove(r.store.SumPlace()) }}).Write())
	r.store.FinishChange()
}
