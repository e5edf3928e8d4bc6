// Package invariant asserts what must always be true, and keeps a panic within
// the pool or store in which it happens. It knows nothing of either.
//
// A broken invariant is a bug, so the state around it cannot be trusted. Whoever
// catches one stops that pool or store for good, and acknowledges nothing more.
package invariant

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrBroken matches every error that Catch reports.
var ErrBroken = errors.New("internal error")

// Check panics unless ok. claim says what should have been true.
//
// With a rule knocked out it checks nothing, since the simulator must then show
// that its own checkers see the harm.
func Check(ok bool, claim string) {
	if !ok && !knockout.Any() {
		panic("broken invariant: " + claim)
	}
}

// Failure is a panic that has been caught.
type Failure struct {
	Cause string
	Stack string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("%v, %s; please report this, with the log", ErrBroken, f.Cause)
}

// Unwrap returns ErrBroken.
func (f *Failure) Unwrap() error { return ErrBroken }

// strictRuntime is a runtime on which no panic is caught. The simulator's is one,
// so that a broken invariant fails its seed.
type strictRuntime interface {
	PanicsAreFatal()
}

// Catch stops a panic, and passes it to fail. It must be deferred directly.
func Catch(rt sched.Runtime, fail func(*Failure)) {
	if _, strict := rt.(strictRuntime); strict {
		return
	}
	if cause := recover(); cause != nil {
		fail(&Failure{Cause: fmt.Sprint(cause), Stack: string(debug.Stack())})
	}
}
