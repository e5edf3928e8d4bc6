package control

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrPanicked means that a handler has panicked. The error matches [ErrWentAway] too, though the daemon runs on.
var ErrPanicked = errors.New("the command has met a bug in the daemon")

// recoverPanic, when deferred, confines a handler's panic to its call, which gets the reply that says so.
func (mux *Mux) recoverPanic(method string, answer func(reply)) {
	cause := recover()
	if cause == nil {
		return
	}
	text := fmt.Sprint(cause)
	mux.Log.Error().Str("command", method).Str("panic", text).Bytes("stack", debug.Stack()).Msg("a command has met a bug; please report it")
	r := failure(fmt.Errorf("%w (%.200s), so the outcome is unknown; "+
		"see the daemon's log, and check with `status` before you run the command again", ErrPanicked, text))
	r.OutcomeUnknown = true
	answer(r)
}

// unknownOutcome is the caller's side of a panic. As after a crash, the call may have been carried out.
type unknownOutcome string

func (e unknownOutcome) Error() string   { return string(e) }
func (e unknownOutcome) Unwrap() []error { return []error{ErrPanicked, ErrWentAway} }
