package storage

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// recorder notes the offsets of requests, and how many of them have been flushed.
type recorder struct {
	Failing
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

func TestQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue()
		submit := func(offset int64) { q.Submit(&rmr.Request{Offset: offset}, nil) }
		proceed := make(chan struct{})
		first := &recorder{onSubmit: func() { <-proceed }}
		q.Replay(first)
		go submit(1)
		synctest.Wait()
		paused := false
		go func() {
			q.Pause()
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
		q.ExpectTarget()
		q.Pause()
		q.Replay(second)
		second.want(t)

		third := new(recorder)
		third.onSubmit = func() {
			third.onSubmit = nil
			submit(4)
		}
		q.ExpectTarget()
		q.Replay(third)
		submit(5)
		third.want(t, 2, 3, 4, 5)

		var errs []error
		failing := &rmr.Request{Done: func(err error, _ *sched.Batch) { errs = append(errs, err) }}
		q.Pause()
		q.Submit(failing, nil)
		q.Fail(rmr.ErrDataLost)
		q.Submit(failing, nil)
		if len(errs) != 2 || !errors.Is(errs[0], rmr.ErrDataLost) || !errors.Is(errs[1], rmr.ErrDataLost) {
			t.Fatal(errs)
		}
	})
}

func TestOnlyAFlushWithoutAnEarlierRequestIsAnsweredAtOnce(t *testing.T) {
	s := Flushed(Failing{rmr.ErrClosed})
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
