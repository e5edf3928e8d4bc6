package simrt

import (
	"errors"
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"
)

// The ways in which a run fails.
var (
	ErrPanic    = errors.New("panic")
	ErrDeadlock = errors.New("deadlock")
	ErrLivelock = errors.New("livelock")
	ErrLeak     = errors.New("goroutines left over")
)

// panicked must be called while the panic unwinds, for the stack to show its origin.
func (r *Runtime) panicked(where string, value any) error {
	return fmt.Errorf("%w in %s at %v, step %d: %v\n%s", ErrPanic, where, r.now, r.steps, value, debug.Stack())
}

// stuck lists the unfinished goroutines, those with equal stacks together.
func (r *Runtime) stuck(kind error, why string) error {
	var stacks []string
	count := map[string]int{}
	for _, t := range r.tasks {
		if t.f == nil {
			continue
		}
		stack := "not started\n"
		if t.started {
			t.stack = &stack
			r.resume(t)
			stack = noise.ReplaceAllString(stack, "")
		}
		count[stack]++
		if count[stack] == 1 {
			stacks = append(stacks, stack)
		}
	}
	var text strings.Builder
	for _, stack := range stacks {
		fmt.Fprintf(&text, "\n%d goroutine(s):\n%s", count[stack], stack)
	}
	return fmt.Errorf("%w at %v, step %d: %s\n%s", kind, r.now, r.steps, why, &text)
}

// noise matches what differs between equal stacks or says nothing: the frames above
// and below the goroutine's own, arguments and code offsets.
var noise = regexp.MustCompile(`(?s:\A.*?\(\*task\)\.park\(.*?\n.*?\n)|(?s:\S*\(\*Runtime\)\.newTask\..*\z)|(?m:\([^()]*\)$| \+0x\w+$)`)
