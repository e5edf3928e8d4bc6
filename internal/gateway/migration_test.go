package gateway

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// recorder notes the offsets of requests, and how many of them have been flushed.
type recorder struct {
	failingStorage
	offsets  []int64
	sent     int
	onSubmit func()
}

func (s *recorder) Submit(r *rmr.Request, b *sched.Batch) {
	if s.onSubmit != nil {
		s.onSubmit()
	}
	s.offsets = append(s.offsets, r.Offset)
	b.Add(s)
}

func (s *recorder) Flush() { s.sent = len(s.offsets) }

func (s *recorder) want(t *testing.T, offsets ...int64) {
	t.Helper()
	if !slices.Equal(s.offsets, offsets) || s.sent != len(offsets) {
		t.Fatalf("got %v and sent %d of them, want %v", s.offsets, s.sent, offsets)
	}
}

func TestHandOverQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandOverQueue()
		submit := func(offset int64) { q.Submit(&rmr.Request{Offset: offset}, nil) }
		proceed := make(chan struct{})
		first := &recorder{onSubmit: func() { <-proceed }}
		q.replay(first)
		go submit(1)
		synctest.Wait()
		paused := false
		go func() {
			q.pause()
			paused = true
		}()
		synctest.Wait()
		submit(2)
		submit(3)
		if paused {
			t.Fatal("the pause has overtaken a request")
		}
		close(proceed)
		synctest.Wait()
		first.want(t, 1)

		// The second target is asked for before it has got a request.
		second := new(recorder)
		q.expectTarget()
		q.pause()
		q.replay(second)
		second.want(t)

		third := new(recorder)
		third.onSubmit = func() {
			third.onSubmit = nil
			submit(4)
		}
		q.expectTarget()
		q.replay(third)
		submit(5)
		third.want(t, 2, 3, 4, 5)

		var errs []error
		failing := &rmr.Request{Done: func(err error, _ *sched.Batch) { errs = append(errs, err) }}
		q.pause()
		q.Submit(failing, nil)
		q.fail(rmr.ErrDataLost)
		q.Submit(failing, nil)
		if len(errs) != 2 || !errors.Is(errs[0], rmr.ErrDataLost) || !errors.Is(errs[1], rmr.ErrDataLost) {
			t.Fatal(errs)
		}
	})
}

func TestHandOverTally(t *testing.T) {
	var tally handOverTally
	now := time.Now()
	logged := func(times int, gap time.Duration) (warnings int) {
		for range times {
			now = now.Add(gap)
			if tally.add(now) != "" {
				warnings++
			}
		}
		return warnings
	}
	if n := logged(20, 13*time.Second); n != 0 {
		t.Errorf("%d warnings for rare hand-overs", n)
	}
	if n := logged(100, time.Second); n != 2 {
		t.Errorf("%d warnings in 100 s", n)
	}
	if total, warning := tally.read(now); total != 120 || warning == "" {
		t.Errorf("%d, %q", total, warning)
	}
	if _, warning := tally.read(now.Add(oftenWindow)); warning != "" {
		t.Errorf("the warning stays: %s", warning)
	}
}

func TestMigratableExcludes(t *testing.T) {
	for flag, p := range map[string]PoolConfig{
		"--device":   {Device: "auto"},
		"--standby":  {Standby: true},
		"--takeover": {Takeover: true},
	} {
		p.Name = "vol"
		p.Migratable = true
		err := CheckPools([]PoolConfig{p})
		if err == nil || !strings.Contains(err.Error(), "cannot be combined with "+flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestOnlyAFlushWithoutAnEarlierRequestIsAnsweredAtOnce(t *testing.T) {
	s := &flushedStorage{storage: failingStorage{rmr.ErrClosed}}
	for i, step := range []struct {
		op   rmr.Op
		want error
	}{{rmr.OpFlush, nil}, {rmr.OpWrite, rmr.ErrClosed}, {rmr.OpFlush, rmr.ErrClosed}} {
		got := rmr.ErrRange
		s.Submit(&rmr.Request{Op: step.op, Done: func(err error, _ *sched.Batch) { got = err }}, nil)
		if !errors.Is(got, step.want) {
			t.Errorf("request %d ends with %v", i, got)
		}
	}
}
