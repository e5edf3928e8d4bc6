// Package sched is the one door through which the transport and the
// replication code reach time, randomness and concurrency, so that a simulator
// can stand in for all three and replay a run from a seed. It knows nothing of
// its users.
//
// Code that runs on a [Runtime] blocks only in [Cond.Wait], never while it
// holds another lock, and lets no map's iteration order decide anything. A
// simulator may also switch goroutines in [Monitor.Unlock]. It can see which
// monitors are held but not which plain mutexes, so such code holds no plain mutex
// while it unlocks a monitor that other goroutines use.
package sched

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Runtime supplies a clock, randomness and goroutines.
type Runtime interface {
	Now() time.Time
	// Go runs f concurrently. f may block.
	Go(f func())
	// AfterFunc calls f after d. f must not block.
	AfterFunc(d time.Duration, f func()) Timer
	NewCond(l sync.Locker) Cond
	// Uint64 returns random bits that are fit for identities, not for secrets.
	Uint64() uint64
}

// Timer is a pending call, with the semantics of a [time.AfterFunc] timer.
type Timer interface {
	Stop() bool
	Reset(d time.Duration) bool
}

// Cond is a condition variable, with the semantics of [sync.Cond].
type Cond interface {
	Wait()
	Broadcast()
}

// OrSystem returns rt, or the real clock and scheduler if rt is nil.
func OrSystem(rt Runtime) Runtime {
	if rt == nil {
		return system{}
	}
	return rt
}

type system struct{}

func (system) Now() time.Time                            { return time.Now() }
func (system) Go(f func())                               { go f() }
func (system) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }
func (system) NewCond(l sync.Locker) Cond                { return sync.NewCond(l) }
func (system) Uint64() uint64                            { return rand.Uint64() }
