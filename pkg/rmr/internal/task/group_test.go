package task

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestGroupsWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const groups, period, rounds = 100, 500 * time.Millisecond, 4
		var mu sync.Mutex
		phases := map[time.Duration]bool{}
		var running sync.WaitGroup
		for range groups {
			time.Sleep(7 * time.Millisecond)
			running.Go(func() {
				last := time.Now()
				for _, woke := range wakings(period, rounds) {
					if gap := woke.Sub(last); gap > period || gap < period*9/10 {
						t.Errorf("a period of %v took %v", period, gap)
					}
					last = woke
					mu.Lock()
					phases[time.Duration(woke.UnixNano())%period] = true
					mu.Unlock()
				}
			})
		}
		running.Wait()
		if len(phases) != 10 {
			t.Errorf("%d groups woke at %d times in a period, want 10", groups, len(phases))
		}
	})
}

// wakings returns the first n times at which a new group's Every calls its function.
func wakings(period time.Duration, n int) (times []time.Time) {
	g := NewGroup(sched.OrSystem(nil))
	g.Lock()
	defer g.Unlock()
	g.Every(period, func() {
		times = append(times, time.Now())
		if len(times) == n {
			g.Stop(errors.New("enough"))
		}
	})
	return times
}
