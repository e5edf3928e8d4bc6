package node

// A panic halts the member in which it happens, and no other. For that to work, the
// lock is in a known state wherever a panic is caught: code that holds it lets go
// only through unlocked or runUnlocked, which take it back on the way out. Whatever
// others wait for, such as a flush or a commit under way, is ended by a deferred call.

import (
	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// monitor is the lock that a member's parts share. It counts their goroutines.
type monitor struct {
	sched.Monitor
	rt     sched.Runtime
	log    zerolog.Logger
	halt   func(*invariant.Failure) // is called with the lock held
	tasks  int                      // goroutines that a stop waits for
	closed bool                     // a stop has begun
}

func newMonitor(rt sched.Runtime, log zerolog.Logger) *monitor {
	mon := &monitor{rt: rt, log: log}
	mon.Init(rt)
	return mon
}

// spawn runs f with the lock held, on a goroutine that a stop waits for.
func (mon *monitor) spawn(f func()) {
	mon.beginTask()
	mon.rt.Go(func() {
		mon.Lock()
		defer mon.Unlock()
		mon.guard(f)
		mon.endTask()
	})
}

func (mon *monitor) beginTask() { mon.tasks++ }

func (mon *monitor) endTask() {
	mon.tasks--
	if mon.closed {
		mon.Broadcast()
	}
}

func (mon *monitor) close() {
	mon.closed = true
	mon.Broadcast()
}

// wake is called without the lock.
func (mon *monitor) wake() {
	mon.Lock()
	defer mon.Unlock()
	mon.Broadcast()
}

func (mon *monitor) unlocked(f func() error) error {
	mon.Unlock()
	defer mon.Lock()
	return f()
}

// runUnlocked is unlocked for work that cannot fail.
func (mon *monitor) runUnlocked(f func()) {
	mon.Unlock()
	defer mon.Lock()
	f()
}

// guard runs f, and halts the member if f panics. It does so before it lets go of
// the lock, so that nobody acts on what f has left half done.
func (mon *monitor) guard(f func()) {
	defer invariant.Catch(mon.rt, mon.halt)
	f()
}

// guardUnlocked is guard for a caller that does not hold the lock.
func (mon *monitor) guardUnlocked(f func()) {
	defer invariant.Catch(mon.rt, func(failure *invariant.Failure) {
		mon.Lock()
		defer mon.Unlock()
		mon.halt(failure)
	})
	f()
}

func logPanic(log *zerolog.Logger, failure *invariant.Failure, consequence string) {
	log.Error().Err(failure).Str("stack", failure.Stack).Msg(consequence)
}
