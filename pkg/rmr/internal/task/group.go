// Package task runs the goroutines of one pool under one lock, and stops them
// together. It knows nothing of what they do.
package task

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Group is a lock and the goroutines that take turns at it. A task holds the lock
// from its start to its end, except while it waits. So a task reads as
// straight-line code, and whatever it has seen can change only during a wait.
//
// All methods but Do expect the lock to be held.
type Group struct {
	sched.Monitor
	Runtime sched.Runtime
	// OnPanic is told of a panic in a task, and must call Stop.
	OnPanic func(*invariant.Failure)

	running int
	err     error
}

// NewGroup returns a group that a panic merely stops.
func NewGroup(rt sched.Runtime) *Group {
	g := &Group{Runtime: rt}
	g.Init(rt)
	g.OnPanic = func(f *invariant.Failure) { g.Stop(f) }
	return g
}

// Do runs f as a task on the caller's goroutine.
func (g *Group) Do(f func() error) (err error) {
	g.Lock()
	defer g.Unlock()
	defer invariant.Catch(g.Runtime, func(failure *invariant.Failure) {
		g.OnPanic(failure)
		err = failure
	})
	return f()
}

// Go runs f as a task on a goroutine of its own.
func (g *Group) Go(f func()) {
	g.running++
	g.Runtime.Go(func() {
		g.Lock()
		defer g.Unlock()
		defer g.finish()
		defer invariant.Catch(g.Runtime, g.OnPanic)
		f()
	})
}

func (g *Group) finish() {
	g.running--
	g.Broadcast()
}

// Join waits for the tasks that Go has started.
func (g *Group) Join() { g.Until(func() bool { return g.running == 0 }) }

// Failures holds an error for each member, by id.
type Failures [wire.MaxMembers + 1]error

// Members returns those that have an error.
func (f *Failures) Members() (ids wire.Set) {
	for id := range wire.Everyone.All() {
		if f[id] != nil {
			ids |= wire.One(id)
		}
	}
	return ids
}

// Each runs f for some members side by side, and waits for all of them.
func (g *Group) Each(ids wire.Set, f func(id int) error) *Failures {
	failures := new(Failures)
	left := ids
	for id := range ids.All() {
		failures[id] = invariant.ErrBroken // unless f returns
		g.Go(func() {
			defer func() { left &^= wire.One(id) }()
			failures[id] = f(id)
		})
	}
	g.Until(func() bool { return left == 0 })
	return failures
}

// Unlocked runs f without the lock.
func (g *Group) Unlocked(f func()) {
	g.Unlock()
	defer g.Lock()
	f()
}

// Stop asks all tasks to end. Only the first cause counts.
func (g *Group) Stop(cause error) {
	if g.err == nil {
		g.err = cause
	}
	g.Broadcast()
}

// Err returns the cause that Stop was given, or nil.
func (g *Group) Err() error { return g.err }

// Stopped reports whether Stop has been called.
func (g *Group) Stopped() bool { return g.err != nil }

// Sleep waits for d, or until the group stops.
func (g *Group) Sleep(d time.Duration) { g.Within(d, g.Stopped) }

// WithinAbout is Within for a wait that recurs. It may end up to a tenth of d early, at a time that
// other groups choose too. Waking costs an idle process more than its work does, and so a gateway
// wakes ten times in a period, however many pools it has.
func (g *Group) WithinAbout(d time.Duration, ready func() bool) {
	step := max(d/10, 1)
	pastStep := time.Duration(g.Runtime.Now().UnixNano()) % step
	g.Within(d-pastStep, ready)
}

// Every calls f after about each period, until the group stops.
func (g *Group) Every(period time.Duration, f func()) {
	for {
		g.WithinAbout(period, g.Stopped)
		if g.Stopped() {
			return
		}
		f()
	}
}

// Wait waits until ready is true, unless the group stops or ctx ends.
func (g *Group) Wait(ctx context.Context, ready func() bool) error {
	err := g.Await(ctx, func() bool { return g.Stopped() || ready() })
	if g.Stopped() {
		return g.err
	}
	return err
}
