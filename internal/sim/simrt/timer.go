package simrt

import (
	"container/heap"
	"math"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const never time.Duration = math.MaxInt64

// AfterFunc makes f a step of the schedule after d. As with a real timer, other
// steps may come between its firing and f, and Stop is then too late.
func (r *Runtime) AfterFunc(d time.Duration, f func()) sched.Timer {
	t := &timer{rt: r, step: step{call: f}, index: -1}
	t.Reset(d)
	return t
}

type timer struct {
	rt    *Runtime
	step  step
	when  time.Duration
	index int // in the heap, or -1
}

func (t *timer) Stop() bool {
	if t.index < 0 {
		return false
	}
	heap.Remove(&t.rt.timers, t.index)
	return true
}

func (t *timer) Reset(d time.Duration) bool {
	r := t.rt
	pending := t.Stop()
	if d <= 0 {
		r.ready = append(r.ready, t.step)
	} else {
		t.when = r.after(d)
		heap.Push(&r.timers, t)
	}
	return pending
}

func (r *Runtime) after(d time.Duration) time.Duration { return r.now + min(d, never-r.now) }

// jump moves the clock to the next timer, and fires all that are due then.
func (r *Runtime) jump() {
	r.now = r.timers[0].when
	for len(r.timers) > 0 && r.timers[0].when == r.now {
		r.ready = append(r.ready, heap.Pop(&r.timers).(*timer).step)
	}
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	*h = (*h)[:last]
	t.index = -1
	return t
}
