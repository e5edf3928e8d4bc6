package sums

import (
	"testing"
	"testing/synctest"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

// The first waiter wants two blocks, and the second only the one of them that is free.
func TestALockIsNotTakenPastAnEarlierWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cacheOf(4), 1)
		r.put(one(0), 7)
		r.must(r.Lock(one(0), make([]store.SumEntry, 1)))
		served := make(chan Span, 2)
		for _, s := range []Span{{0, 2}, one(1)} {
			go func() {
				r.must(r.Lock(s, make([]store.SumEntry, s.Len())))
				served <- s
				r.Unlock(s)
			}()
			synctest.Wait()
		}
		claimed := r.TryLock(one(1))
		if claimed {
			t.Error("TryLock has passed the waiters")
			r.Unlock(one(1))
		}
		r.Unlock(one(0))
		if first, second := <-served, <-served; first.Len() != 2 {
			t.Errorf("%v was served before %v", first, second)
		}
	})
}
