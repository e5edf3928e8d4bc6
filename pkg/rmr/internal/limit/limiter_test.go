package limit

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const mib = 1 << 20

var payload = make([]byte, 32*mib)

// sink finishes each request at once, and notes its offset.
type sink struct {
	mu      sync.Mutex
	offsets []int64
}

func (s *sink) Submit(r *datapath.Request, b *sched.Batch) {
	s.mu.Lock()
	s.offsets = append(s.offsets, r.Offset)
	s.mu.Unlock()
	if r.Done != nil {
		r.Done(nil, b)
	}
}

func (s *sink) passed() []int64 {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.offsets)
}

func withLimiter(t *testing.T, limits wire.Limits, test func(*testing.T, *Limiter, *sink)) {
	synctest.Test(t, func(t *testing.T) {
		s := new(sink)
		l := New(sched.OrSystem(nil), s)
		defer l.Close()
		l.Set(limits)
		test(t, l, s)
	})
}

func write(offset int64, size int) *datapath.Request {
	r := &datapath.Request{Op: datapath.Write, Offset: offset}
	r.SetData(payload[:size])
	return r
}

func wantPassed(t *testing.T, s *sink, want int) {
	t.Helper()
	if got := len(s.passed()); got != want {
		t.Fatalf("%d requests have passed, want %d", got, want)
	}
}

func TestAccuracy(t *testing.T) {
	const seconds = 10
	for _, c := range []struct {
		limits      wire.Limits
		size, depth int
		want        float64 // requests a second
	}{
		{wire.Limits{IOPS: 20}, 4096, 1, 20},
		{wire.Limits{IOPS: 1000}, 4096, 32, 1000},
		{wire.Limits{IOPS: 7000}, 4096, 1, 7000},
		{wire.Limits{Bandwidth: 10 * mib}, 64 << 10, 8, 160},
		{wire.Limits{Bandwidth: 10 * mib}, 4 * mib, 2, 2.5},
		{wire.Limits{IOPS: 100, Bandwidth: mib}, 4096, 4, 100},
		{wire.Limits{IOPS: 100, Bandwidth: mib}, 64 << 10, 4, 16},
	} {
		withLimiter(t, c.limits, func(t *testing.T, l *Limiter, s *sink) {
			end := time.Now().Add(seconds * time.Second)
			var clients sync.WaitGroup
			defer clients.Wait()
			for range c.depth {
				clients.Go(func() {
					done := make(chan struct{}, 1)
					r := write(0, c.size)
					r.Done = func(error, *sched.Batch) { done <- struct{}{} }
					for time.Now().Before(end) {
						l.Submit(r, nil)
						<-done
					}
				})
			}
			time.Sleep(time.Until(end))
			if got := float64(len(s.passed())) / seconds; math.Abs(got/c.want-1) > 0.011 {
				t.Errorf("%+v: %v requests a second", c, got)
			}
		})
	}
}

func TestIdleTimeSavesOnlyABurst(t *testing.T) {
	withLimiter(t, wire.Limits{IOPS: 100}, func(t *testing.T, l *Limiter, s *sink) {
		for round := range 2 {
			for range 50 {
				l.Submit(write(0, 512), nil)
			}
			wantPassed(t, s, 50*round+10)
			time.Sleep(time.Hour)
		}
		if _, delayed := l.State(); delayed != 80 {
			t.Errorf("%d requests count as delayed", delayed)
		}
	})
}

func TestALargeRequestPassesAndAFlushDoesNotWaitForIt(t *testing.T) {
	withLimiter(t, wire.Limits{Bandwidth: mib}, func(t *testing.T, l *Limiter, s *sink) {
		l.Submit(write(1, 32*mib), nil)
		l.Submit(&datapath.Request{Op: datapath.Trim, Offset: 2, Length: 1 << 40}, nil)
		l.Submit(&datapath.Request{Op: datapath.Flush}, nil)
		time.Sleep(31 * time.Second)
		wantPassed(t, s, 1)
		time.Sleep(time.Second)
		if got := s.passed(); !slices.Equal(got, []int64{0, 1, 2}) {
			t.Errorf("they passed as %v", got)
		}
	})
}

func TestOrderSurvivesChanges(t *testing.T) {
	const requests = 20_000
	withLimiter(t, wire.Limits{}, func(t *testing.T, l *Limiter, s *sink) {
		rng := rand.New(rand.NewPCG(1, 2))
		for i := range int64(requests) {
			l.Submit(write(i, 1<<rng.IntN(20)), nil)
			switch rng.IntN(100) {
			case 0:
				l.Set(wire.Limits{IOPS: rng.Int64N(2) * 100, Bandwidth: rng.Int64N(2) * mib})
			case 1:
				l.Waive()()
			case 2:
				time.Sleep(50 * time.Millisecond)
			}
		}
		l.Close()
		if got := s.passed(); len(got) != requests || !slices.IsSorted(got) {
			t.Errorf("%d requests have passed; in order: %v", len(got), slices.IsSorted(got))
		}
	})
}

func TestWaitingRequestsPassAtOnceWhenTheLimitGoes(t *testing.T) {
	for name, lift := range map[string]func(*Limiter){
		"lifted": func(l *Limiter) { l.Set(wire.Limits{}) },
		"waived": func(l *Limiter) { l.Waive() },
		"closed": (*Limiter).Close,
	} {
		withLimiter(t, wire.Limits{IOPS: 1}, func(t *testing.T, l *Limiter, s *sink) {
			for range 100 {
				l.Submit(write(0, 512), nil)
			}
			wantPassed(t, s, 1)
			began := time.Now()
			lift(l)
			wantPassed(t, s, 100)
			if waited := time.Since(began); waited > 0 {
				t.Errorf("%s: that took %v", name, waited)
			}
		})
	}
}

func TestWithoutLimitsNoLockIsTaken(t *testing.T) {
	withLimiter(t, wire.Limits{IOPS: 1}, func(t *testing.T, l *Limiter, s *sink) {
		l.Submit(write(0, 512), nil)
		l.Submit(write(0, 512), nil)
		l.Set(wire.Limits{})
		wantPassed(t, s, 2)
		if l.engaged.Load() {
			t.Error("requests still take the lock")
		}
	})
}
