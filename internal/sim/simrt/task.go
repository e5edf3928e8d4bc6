package simrt

import (
	"iter"
	"runtime/debug"
	"time"
)

// task is a coroutine that runs one goroutine's function after another, since a
// new one costs an allocation and the growth of its stack.
type task struct {
	f       func() // nil while idle
	started bool
	next    func() (struct{}, bool)
	stop    func()
	yield   func(struct{}) bool
	alarm   timer
	stack   *string // if set, the task is resumed only to fill it in

	uninterrupted int // the depth of calls to Uninterrupted
}

// Go makes f ready to run. It may be called before [Runtime.Run].
func (r *Runtime) Go(f func()) {
	var t *task
	if last := len(r.idle) - 1; last >= 0 {
		t = r.idle[last]
		r.idle = r.idle[:last]
	} else {
		t = r.newTask()
	}
	t.f = f
	t.started = false
	r.ready = append(r.ready, step{task: t})
}

func (r *Runtime) newTask() *task {
	t := new(task)
	t.alarm = timer{rt: r, step: step{task: t}, index: -1}
	t.next, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if v := recover(); v != nil {
				r.failure = r.panicked("a goroutine", v)
			}
		}()
		t.yield = yield
		growStack(0)
		for {
			t.started = true
			t.f()
			t.f = nil
			r.idle = append(r.idle, t)
			more := yield(struct{}{})
			if !more {
				return
			}
		}
	})
	r.tasks = append(r.tasks, t)
	return t
}

// growStack gives a new coroutine a large stack while that is empty, which is
// cheaper than doubling a full one several times.
//
//go:noinline
func growStack(i int) byte {
	var frame [10 << 10]byte
	frame[i] = 1
	return frame[len(frame)-1-i]
}

func (r *Runtime) resume(t *task) {
	r.current = t
	t.next()
	r.current = nil
}

// stopIdle ends the coroutines that are not in the middle of a function.
func (r *Runtime) stopIdle() {
	for _, t := range r.tasks {
		if t.f == nil || !t.started {
			t.stop()
		}
	}
	r.tasks, r.idle = nil, nil
}

func (r *Runtime) caller() *task {
	if r.current == nil {
		panic("simrt: only a goroutine under Run may block, and a timer's callback may not")
	}
	return r.current
}

func (t *task) park() {
	t.yield(struct{}{})
	for t.stack != nil {
		*t.stack = string(debug.Stack())
		t.yield(struct{}{})
	}
}

// Sleep blocks the calling goroutine for d. With 0 it only gives way.
func (r *Runtime) Sleep(d time.Duration) {
	t := r.caller()
	t.alarm.Reset(d)
	t.park()
}
