package simrt_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simrt"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// lostUpdates has goroutines count with a gap between reading and writing, each
// time within around. It returns how many updates that has lost.
func lostUpdates(t *testing.T, r *simrt.Runtime, around func(func())) int {
	const workers, rounds = 4, 20
	var m sched.Monitor
	m.Init(r)
	count := 0
	increment := func() {
		m.Lock()
		seen := count
		m.Unlock()
		m.Lock()
		count = seen + 1
		m.Unlock()
	}
	run(t, r, func() {
		for range workers {
			r.Go(func() {
				for range rounds {
					around(increment)
				}
			})
		}
	})
	return workers*rounds - count
}

func TestPreemptionShowsARaceBetweenTwoCriticalSections(t *testing.T) {
	directly := func(f func()) { f() }
	r := simrt.New(1)
	if lost := lostUpdates(t, r, directly); lost != 0 || r.Preemptions() != 0 {
		t.Errorf("without preemption: %d updates lost, %d preemptions", lost, r.Preemptions())
	}
	r = simrt.New(1)
	r.Preemption = 0.3
	if lost := lostUpdates(t, r, directly); lost == 0 || r.Preemptions() == 0 {
		t.Errorf("with preemption: %d updates lost, %d preemptions", lost, r.Preemptions())
	}
}

func TestWhereNoGoroutineIsPreempted(t *testing.T) {
	for name, around := range map[string]func(r *simrt.Runtime) func(func()){
		"under another monitor": func(r *simrt.Runtime) func(func()) {
			var outer sched.Monitor
			outer.Init(r)
			return func(f func()) {
				outer.Lock()
				defer outer.Unlock()
				f()
			}
		},
		"in a timer's callback": func(r *simrt.Runtime) func(func()) {
			return func(f func()) {
				r.AfterFunc(0, f)
				r.Sleep(time.Second)
			}
		},
		"uninterrupted": func(r *simrt.Runtime) func(func()) { return r.Uninterrupted },
	} {
		r := simrt.New(1)
		r.Preemption = 1
		if lost := lostUpdates(t, r, around(r)); lost != 0 {
			t.Errorf("%s: %d updates lost", name, lost)
		}
	}
}

func TestAConstructorMayRunUnderAPlainMutex(t *testing.T) {
	r := simrt.New(1)
	r.Preemption = 1
	var plain sync.Mutex
	run(t, r, func() {
		plain.Lock()
		defer plain.Unlock()
		var m sched.Monitor
		m.Init(r)
		m.Lock()
		defer m.Unlock()
	})
	if r.Preemptions() != 0 {
		t.Fatal("it gave way with the mutex held")
	}
}

func TestACancelEndsAWait(t *testing.T) {
	r := simrt.New(1)
	run(t, r, func() {
		var m sched.Monitor
		m.Init(r)
		ctx, cancel := r.WithCancel()
		r.AfterFunc(time.Second, cancel)
		m.Lock()
		defer m.Unlock()
		for range 2 { // the second finds it cancelled
			err := m.Await(ctx, func() bool { return false })
			if !errors.Is(err, context.Canceled) || r.Elapsed() != time.Second {
				t.Errorf("%v after %v", err, r.Elapsed())
			}
		}
	})
}
