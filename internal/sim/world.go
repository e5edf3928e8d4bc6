package sim

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simrt"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrStuck is the failure of a pool that breaks no promise about data, but does
// not get on although no fault holds it up.
var ErrStuck = errors.New("the pool is stuck")

// Tally counts what a run has exercised, by name.
type Tally map[string]int

// Run plays the schedule of a seed.
func Run(seed uint64) (Tally, error) {
	w := newWorld(seed)
	return w.tally, w.run(w.play)
}

// HasSnapshots reports whether the schedule of a seed takes snapshots, without playing it.
func HasSnapshots(seed uint64) bool {
	w := newWorld(seed)
	w.drawPlan()
	return w.plan.snapshots
}

// HasSeveralHosts reports whether the schedule of a seed has standbys, witnesses or hand-overs, without playing it.
func HasSeveralHosts(seed uint64) bool {
	w := newWorld(seed)
	w.drawPlan()
	return w.plan.severalHosts
}

// History plays the schedule of a seed, and returns all that happened.
func History(seed uint64) (string, error) {
	w := newWorld(seed)
	w.history = new(bytes.Buffer)
	err := w.run(w.play)
	return w.history.String(), err
}

// world is one run. Its goroutines take turns, so it needs no lock but for waiting.
// Any call into the product may give way to others, unless it is uninterrupted.
type world struct {
	rt      *simrt.Runtime
	rng     *rand.Rand
	mon     sched.Monitor
	net     *rtrs.MemNet
	history *bytes.Buffer // nil unless it is wanted
	tally   Tally
	failure error
	tasks   int
	buffers buffers

	plan     plan
	pools    []*pool
	hosts    []*host
	gateways []*gateway
	cuts     []cut
	trap     trap
	stormy   bool // faults are on
	creating bool
}

func newWorld(seed uint64) *world {
	w := &world{rt: simrt.New(seed), tally: Tally{}}
	w.rng = w.rt.Rand()
	w.mon.Init(w.rt)
	w.net = rtrs.NewMemNet(w.rt, w.fate)
	return w
}

func (w *world) run(script func()) error {
	err := w.rt.Run(func() {
		script()
		w.shutDown()
	})
	w.tally["switches at unlocks"] = w.rt.Preemptions()
	return errors.Join(w.failure, err)
}

func (w *world) shutDown() {
	w.calm()
	for _, g := range w.gateways {
		g.crash(false)
	}
	for _, h := range w.hosts {
		h.die(false)
	}
	w.until(func() bool { return w.tasks == 0 })
}

func (w *world) fail(format string, args ...any) {
	if w.failed() {
		return
	}
	w.failure = fmt.Errorf(format, args...)
	w.note("FAILED: %v", w.failure)
	w.wake()
}

func (w *world) failed() bool { return w.failure != nil }

func (w *world) count(what string) { w.tally[what]++ }

// spawn starts a goroutine that the end of the run waits for.
func (w *world) spawn(f func()) {
	w.tasks++
	w.rt.Go(func() {
		f()
		w.tasks--
		w.wake()
	})
}

func (w *world) wake() { w.mon.Broadcast() }

// until and within unlock the bare mutex, so that what they have waited for still
// holds when they return.
func (w *world) until(ready func() bool) {
	w.mon.Lock()
	defer w.mon.Mutex.Unlock()
	w.mon.Until(ready)
}

func (w *world) within(d time.Duration, ready func() bool) bool {
	w.mon.Lock()
	defer w.mon.Mutex.Unlock()
	return w.mon.Within(d, ready)
}

// poll is within for a state of the product, whose changes wake nobody here.
func (w *world) poll(d time.Duration, ready func() bool) bool {
	deadline := w.rt.Elapsed() + d
	for pause := 10 * time.Millisecond; !ready(); pause = min(2*pause, time.Second) {
		if w.failed() || w.rt.Elapsed() > deadline {
			return false
		}
		w.rt.Sleep(pause)
	}
	return true
}
