package sched

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type queue struct{ flush func() }

func (q *queue) Flush() { q.flush() }

func TestBatchFlushesEachQueueOnceAndInOrder(t *testing.T) {
	var b Batch
	var got []string
	first := &queue{func() { got = append(got, "first") }}
	second := &queue{func() {
		got = append(got, "second")
		b.Add(first) // already flushed, and has more by now
	}}
	b.Add(first)
	b.Add(second)
	b.Add(first)
	if len(got) > 0 {
		t.Fatalf("flushed %v before the end", got)
	}
	b.Flush()
	b.Flush()
	if want := []string{"first", "second", "first"}; !slices.Equal(got, want) {
		t.Errorf("flushed %v, want %v", got, want)
	}
}

func TestANilBatchSendsAtOnce(t *testing.T) {
	var b *Batch
	flushes := 0
	b.Add(&queue{func() { flushes++ }})
	b.Flush()
	if flushes != 1 {
		t.Errorf("%d flushes", flushes)
	}
}

func TestBatchDoesNotAllocate(t *testing.T) {
	var b Batch
	q := &queue{func() {}}
	if n := testing.AllocsPerRun(10, func() { b.Add(q); b.Flush() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestMonitor(t *testing.T) {
	const readyAfter = 3 * time.Second
	await := func(limit time.Duration) func(*Monitor, func() bool) bool {
		return func(m *Monitor, ready func() bool) bool {
			ctx, cancel := context.WithTimeout(context.Background(), limit)
			defer cancel()
			return !errors.Is(m.Await(ctx, ready), context.DeadlineExceeded)
		}
	}
	within := func(limit time.Duration) func(*Monitor, func() bool) bool {
		return func(m *Monitor, ready func() bool) bool { return m.Within(limit, ready) }
	}
	for name, c := range map[string]struct {
		wait func(*Monitor, func() bool) bool
		took time.Duration
	}{
		"until":           {func(m *Monitor, ready func() bool) bool { m.Until(ready); return true }, readyAfter},
		"within, in time": {within(time.Minute), readyAfter},
		"within, late":    {within(2 * time.Second), 2 * time.Second},
		"await, in time":  {await(time.Minute), readyAfter},
		"await, late":     {await(2 * time.Second), 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			rt := OrSystem(nil)
			var m Monitor
			m.Init(rt)
			ready := false
			rt.AfterFunc(time.Second, m.Broadcast) // wakes the waiter for nothing
			defer rt.AfterFunc(readyAfter, func() {
				m.Lock()
				defer m.Unlock()
				ready = true
				m.Broadcast()
			}).Stop()
			m.Lock()
			defer m.Unlock()
			start := rt.Now()
			ok := c.wait(&m, func() bool { return ready })
			if took := rt.Now().Sub(start); took != c.took || ok != (c.took == readyAfter) {
				t.Errorf("%s: %v after %v", name, ok, took)
			}
		})
	}
}

func TestOrSystemKeepsARuntime(t *testing.T) {
	if own := new(system); OrSystem(own) != Runtime(own) {
		t.Error("the runtime was replaced")
	}
}
