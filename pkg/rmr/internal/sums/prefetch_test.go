package sums

import (
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// queueingDisk keeps a queued read until the test lets it happen.
type queueingDisk struct {
	Disk
	complete func()
}

func (d *queueingDisk) StartReadAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	d.complete = func() { done(d.ReadAt(p, off), nil) }
	return true
}

func TestAQueuedLoadLeavesWhatMayWaitToGet(t *testing.T) {
	for name, c := range map[string]struct {
		spoil      func(*rig)
		wantCached bool
	}{
		"a sound page":       {func(*rig) {}, true},
		"copies that differ": {func(r *rig) { r.medium.Poke([]byte("rot"), r.store.SumPlace().CopyOffset(0, 0)) }, false},
		"a failed read":      {func(r *rig) { r.setHook(func(simdisk.Op, int64) error { return syscall.EIO }) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cacheOf(4), 1)
			disk := &queueingDisk{Disk: r.disk}
			r.Table = r.cache.Open(disk, r.store)
			r.put(one(0), 7)
			r.reload()
			c.spoil(r)

			calls := 0
			done := func(*sched.Batch) { calls++ }
			first := r.StartLoad(one(0), done, nil)
			second := r.StartLoad(one(1), done, nil)
			if !first || second {
				t.Fatalf("two loads of one page were taken: %v, %v", first, second)
			}
			disk.complete()
			if cached := r.IsCached(one(0)); calls != 1 || cached != c.wantCached {
				t.Errorf("done was called %d times, and the page is cached: %v", calls, cached)
			}
			r.hook.Store(nil)
			r.expect(0, 7)
			r.reload()
		})
	}
}
