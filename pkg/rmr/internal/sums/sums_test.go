package sums

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

func expectWithin(t *testing.T, c *Cache, pages int64) {
	t.Helper()
	if got := c.Bytes() / pageMemory; got > pages {
		t.Fatalf("the cache has %d pages, and its bound is %d", got, pages)
	}
}

func TestTheBoundHoldsForManyStores(t *testing.T) {
	const bound, pages = 64, 20
	c := cacheOf(bound)
	var rigs []*rig
	for range 24 {
		rigs = append(rigs, newRig(t, c, pages))
	}
	for page := range int64(pages) {
		for i, r := range rigs {
			r.put(one(page*perPage), uint32(i+1))
		}
	}
	for i, r := range rigs {
		for page := range int64(pages) {
			r.expect(page*perPage, uint32(i+1))
		}
	}
	expectWithin(t, c, bound)
}

func TestTheBoundHoldsForWritesAcrossPages(t *testing.T) {
	const bound, pages = 16, 200
	r := newRig(t, cacheOf(bound), pages)
	for page := int64(1); page < pages; page += 2 {
		r.put(Span{page*perPage - 1, page*perPage + 1}, 7)
	}
	expectWithin(t, r.cache, bound)
}

func TestTheBoundHoldsWhileReadsMendTheTable(t *testing.T) {
	const bound, pages = 16, 100
	r := newRig(t, cacheOf(bound), pages)
	junk := bytes.Repeat([]byte{0xbd}, store.PageCopySize)
	for page := range int64(pages) {
		r.put(one(page*perPage), 7)
	}
	for which := range 2 { // the second round needs what the first has mended
		r.reload()
		for page := range int64(pages) {
			r.medium.Poke(junk, r.store.SumPlace().CopyOffset(page, which))
			r.expect(page*perPage, 7)
		}
		expectWithin(t, r.cache, bound)
	}
}

// In a bubble, a table that waits for the stuck one is a deadlock.
func TestAStuckDiskHoldsUpNoOtherTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bound, pages = 8, 40
		c := cacheOf(bound)
		stuck, healthy := newRig(t, c, pages), newRig(t, c, pages)
		for page := range int64(bound / 2) {
			stuck.put(one(page*perPage), 1)
		}
		release := make(chan struct{})
		stuck.setHook(func(simdisk.Op, int64) error {
			<-release
			return nil
		})
		var waiting sync.WaitGroup
		waiting.Go(func() { stuck.put(one(9*perPage), 2) })
		waiting.Go(func() { stuck.expect(10*perPage, 0) })
		synctest.Wait()

		for page := range int64(pages) {
			healthy.put(one(page*perPage), 3)
		}
		healthy.reload()
		for page := range int64(pages) {
			healthy.expect(page*perPage, 3)
		}
		expectWithin(t, c, bound)

		close(release)
		waiting.Wait()
		stuck.reload()
		stuck.expect(0, 1)
		stuck.expect(9*perPage, 2)
	})
}

func TestALockedBlockHoldsUpOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cacheOf(4), 1)
		r.must(r.Lock(one(5), make([]store.SumEntry, 1)))
		r.put(one(6), 1)
		var second sync.WaitGroup
		second.Go(func() { r.put(Span{4, 7}, 2) })
		synctest.Wait()
		r.expect(6, 1)
		r.SetAndUnlock(one(5), []store.SumEntry{{Sum: 3}})
		second.Wait()
		r.reload()
		r.expect(5, 2)
	})
}

func TestTheTableMovesUnderWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pages = 4 * movePages
		r := newRig(t, cacheOf(8), pages)
		var model [pages]uint32
		for page := range int64(pages) {
			model[page] = 1
			r.put(one(page*perPage), 1)
		}
		r.setHook(func(simdisk.Op, int64) error {
			time.Sleep(time.Millisecond)
			return nil
		})
		var done atomic.Bool
		var writer sync.WaitGroup
		stepsWithWrites := map[uint64]bool{}
		writer.Go(func() {
			rng := rand.New(rand.NewPCG(1, 0))
			for !done.Load() {
				page := rng.Int64N(pages)
				model[page] = rng.Uint32N(3) // 0 punches the page
				r.put(one(page*perPage), model[page])
				stepsWithWrites[r.Progress()] = true
			}
		})
		r.grow(2*pages, func() { time.Sleep(time.Second) })
		done.Store(true)
		writer.Wait()
		if !stepsWithWrites[1] && !stepsWithWrites[2] && !stepsWithWrites[3] {
			t.Errorf("writes waited for the whole move: they ended after the steps %v", stepsWithWrites)
		}
		r.reload()
		for page, sum := range model {
			r.expect(int64(page)*perPage, sum)
		}
		r.expect(2*pages*perPage-1, 0)
	})
}

func TestAnAbandonedMoveLeavesTheOldPlaceCurrent(t *testing.T) {
	r := newRig(t, cacheOf(4), 2)
	const size = 9 * perPage * store.SumBlock
	r.must(r.disk.Grow(r.store.GrowDiskSize(size)))
	r.must(r.CopyTo(r.store.SumPlaceAfterGrow(size)))
	r.put(one(0), 1)
	r.reload()
	r.expect(0, 1)
}

func TestOnlyPagesThatDescribeDataTakeSpace(t *testing.T) {
	const pages = 1000
	r := newRig(t, cacheOf(4), pages)
	empty := r.medium.Used()
	expectPages := func(want int64) {
		t.Helper()
		r.reload()
		if got := r.medium.Used() - empty; got != want*store.PageSize {
			t.Fatalf("the table takes %d bytes, want %d pages", got, want)
		}
	}
	r.expect(3*perPage, 0)
	expectPages(0)
	r.put(one(700*perPage+5), 1)
	expectPages(1)

	all := Span{0, pages * perPage}
	if zeros, blank := r.ZeroRun(all), r.BlankRun(all); zeros != 700*perPage+5 || blank != 700*perPage {
		t.Errorf("%d blocks of zeros, and %d on blank pages", zeros, blank)
	}
	r.put(one(300*perPage), 1)
	if zeros := r.ZeroRun(all); zeros != 300*perPage {
		t.Errorf("with a page that is not saved, %d blocks of zeros", zeros)
	}
	r.put(one(300*perPage), 0)
	r.put(one(700*perPage+5), 0)
	expectPages(0)
}

func TestDiskErrorsLoseNothingAndLeaveNoPins(t *testing.T) {
	r := newRig(t, cacheOf(8), 2)
	both := Span{perPage - 1, perPage + 1}
	r.put(both, 1)
	r.setHook(func(simdisk.Op, int64) error { return syscall.EIO })
	if err := r.Save(func(Span) bool { return true }); !errors.Is(err, syscall.EIO) {
		t.Errorf("saving: %v", err)
	}
	r.hook.Store(nil)
	r.reload()

	r.medium.SetBad(r.store.SumPlace().CopyOffset(1, 0), 1)
	r.expect(perPage, 1)
	r.reload()
	r.medium.SetBad(r.store.SumPlace().CopyOffset(1, 0), store.PageSize)
	if err := r.Lock(both, make([]store.SumEntry, 2)); !errors.Is(err, ErrUnreadable) {
		t.Errorf("with both copies unreadable: %v", err)
	}
	r.expectAtRest()
}

func TestAnyHistoryMatchesAModel(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, cacheOf(6), 8)
		model := make([]uint32, 8*perPage)
		for range 300 {
			// Spans gather at the pages' edges, so that they meet each other.
			from := max(0, rng.Int64N(int64(len(model)/perPage))*perPage+rng.Int64N(8)-4)
			s := Span{from, from + 1 + rng.Int64N(8)}
			switch rng.IntN(40) {
			case 0:
				r.grow(int64(len(model)/perPage+1), func() {})
				model = append(model, make([]uint32, perPage)...)
			case 1, 2:
				r.reload()
			default:
				sum := rng.Uint32() * rng.Uint32N(2)
				r.put(s, sum)
				for block := s.From; block < s.To; block++ {
					model[block] = sum
				}
			}
			probe := rng.Int64N(int64(len(model)))
			zeros := r.ZeroRun(Span{probe, int64(len(model))})
			for block := probe; block < probe+zeros; block++ {
				if model[block] != 0 {
					t.Fatalf("seed %d: block %d lies in a run of zeros", seed, block)
				}
			}
			if zeros == 0 && model[probe] == 0 {
				t.Fatalf("seed %d: the run of zeros lacks its first block, %d", seed, probe)
			}
			r.expect(from, model[from])
		}
		r.reload()
		for block, sum := range model {
			r.expect(int64(block), sum)
		}
		expectWithin(t, r.cache, 6)
	}
}
