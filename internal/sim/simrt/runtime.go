// Package simrt is a [sched.Runtime] that replays from a seed. Goroutines are
// coroutines that run one at a time, in a seeded random order, and the clock jumps
// when all of them are blocked. It knows nothing of the code that it runs.
//
// A goroutine gives way in [sched.Cond.Wait] and [Runtime.Sleep] and, with
// [Runtime.Preemption], in [sched.Monitor.Unlock]. One that blocks on anything
// else, such as a channel or a mutex held by a sleeper, hangs the run. No goroutine
// of the real runtime may call in: that includes those of [context.AfterFunc], so
// use [Runtime.WithCancel].
package simrt

import (
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// Runtime is one simulated world. Its limits may be changed before [Runtime.Run].
type Runtime struct {
	// MaxSteps bounds a run, which timers could keep alive for ever while main is stuck.
	MaxSteps int64
	// MaxStepsAtOnce bounds the steps between two jumps of the clock.
	MaxStepsAtOnce int64
	// Grace is the simulated time that goroutines have to finish after main.
	Grace time.Duration
	// Preemption is the share of unlocks at which a goroutine gives way. It may
	// also be changed during a run.
	Preemption float64

	order rand.PCG // apart from rand, so that a draw does not shift the schedule
	rand  *rand.Rand
	now   time.Duration
	steps int64

	ready   []step
	timers  timerHeap
	current *task   // nil in a timer's callback
	tasks   []*task // busy and idle
	idle    []*task
	failure error

	preempter preempter
}

var _ sched.Runtime = (*Runtime)(nil)

// step is a goroutine to resume or, without one, a callback to run.
type step struct {
	task *task
	call func()
}

// New returns a runtime whose every choice follows from seed.
func New(seed uint64) *Runtime {
	r := &Runtime{MaxSteps: 20_000_000, MaxStepsAtOnce: 1_000_000, Grace: 10 * time.Minute}
	seeds := rand.New(rand.NewPCG(seed, 0x73696d7274))
	r.order.Seed(seeds.Uint64(), seeds.Uint64())
	r.rand = seeds
	return r
}

// PanicsAreFatal tells package invariant to catch no panic, so that a broken
// invariant fails the run.
func (*Runtime) PanicsAreFatal() {}

// Now returns the simulated time.
func (r *Runtime) Now() time.Time { return epoch.Add(r.now) }

// Elapsed returns the simulated time since New.
func (r *Runtime) Elapsed() time.Duration { return r.now }

// Steps returns how often a goroutine has been resumed or a callback run.
func (r *Runtime) Steps() int64 { return r.steps }

// Rand returns the source of randomness for the simulated code and its faults.
func (r *Runtime) Rand() *rand.Rand { return r.rand }

// Uint64 draws from [Runtime.Rand].
func (r *Runtime) Uint64() uint64 { return r.rand.Uint64() }

// Run runs main, and all that it starts, until every goroutine has finished. Its
// error has the stacks that matter, and is [ErrPanic], [ErrDeadlock], [ErrLivelock]
// or [ErrLeak]. Timers still pending at the end are no error.
//
// After an error the runtime is spent, and the unfinished goroutines stay parked
// for good: their deferred calls would find their locks in no known state.
// [runtime.Goexit], as in a test's Fatal, ends the goroutine that called Run.
func (r *Runtime) Run(main func()) (err error) {
	defer r.stopIdle()
	defer func() {
		if v := recover(); v != nil {
			r.failure = r.panicked("a timer's callback", v)
		}
		err = r.failure
	}()
	if r.failure != nil {
		return nil
	}
	if err := r.loop(main); err != nil {
		r.failure = err
	}
	return nil
}

func (r *Runtime) loop(main func()) error {
	returned := false
	deadline := never
	r.Go(func() {
		main()
		returned = true
		deadline = r.after(r.Grace)
	})
	for lastJump := r.steps; r.failure == nil; r.steps++ {
		if len(r.ready) == 0 {
			switch {
			case returned && len(r.idle) == len(r.tasks):
				return nil
			case returned && (len(r.timers) == 0 || r.timers[0].when > deadline):
				return r.stuck(ErrLeak, "main has returned")
			case len(r.timers) == 0:
				return r.stuck(ErrDeadlock, "nothing can run and no timer is set")
			}
			r.jump()
			lastJump = r.steps
		}
		switch {
		case r.steps-lastJump >= r.MaxStepsAtOnce:
			return r.stuck(ErrLivelock, "the clock stands still")
		case r.steps >= r.MaxSteps:
			return r.stuck(ErrLivelock, "the run does not end")
		}
		s := r.pick()
		if s.task != nil {
			r.resume(s.task)
		} else {
			s.call()
		}
	}
	return nil
}

func (r *Runtime) pick() step {
	last := len(r.ready) - 1
	i, _ := bits.Mul64(r.order.Uint64(), uint64(len(r.ready)))
	s := r.ready[i]
	r.ready[i] = r.ready[last]
	r.ready = r.ready[:last]
	return s
}
