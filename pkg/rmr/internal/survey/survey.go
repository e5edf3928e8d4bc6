// Package survey finds a pool's members and asks them things, without holding the
// pool. On its own it creates, describes, lists and deletes pools. The controller uses it
// to reach the members of a pool that it does hold. It knows nothing of requests,
// and never changes a view.
//
// Everything here runs as a task of one [task.Group], and so under its lock.
package survey

import (
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Config says which pool to look for, and where to begin.
type Config struct {
	Dialer  *link.Dialer
	Timeout time.Duration
	Name    string
	// Members holds the paths of some members. The rest are found through them.
	Members [][]rtrs.Addr
	// ID, if not zero, is the identity that the pool must have.
	ID wire.ID
}

// Survey is one gateway's way to one pool's members.
type Survey struct {
	Name string
	// Gateway is the number by which the members know this gateway.
	Gateway uint64
	Tasks   *task.Group
	Clock   *link.Clock

	Calls  *Caller
	Nodes  *Directory
	Roster *Roster
}

// Open dials the named nodes, and does not wait for them.
func Open(cfg Config) (*Survey, error) {
	if err := wire.CheckName(cfg.Name); err != nil {
		return nil, err
	}
	if len(cfg.Members) == 0 {
		return nil, fmt.Errorf("pool %s: no member is named; give the address of at least one", cfg.Name)
	}
	rt := cfg.Dialer.Runtime
	clock := link.NewClock(cfg.Timeout)
	s := &Survey{Name: cfg.Name, Gateway: rt.Uint64() | 1, Tasks: task.NewGroup(rt), Clock: &clock}
	s.Calls = &Caller{tasks: s.Tasks, clock: s.Clock, pool: cfg.Name, gateway: s.Gateway}
	s.Nodes = &Directory{tasks: s.Tasks, calls: s.Calls, dialer: cfg.Dialer, required: cfg.ID}
	s.Roster = &Roster{nodes: s.Nodes}
	for _, paths := range cfg.Members {
		n, err := s.Nodes.At(rtrs.FormatPaths(paths))
		if err != nil {
			s.Close()
			return nil, s.Errorf("%w", err)
		}
		n.named = true
	}
	return s, nil
}

// Close stops all tasks, and gives the sessions back. The caller does not hold the lock.
func (s *Survey) Close() {
	s.Tasks.Lock()
	s.Tasks.Stop(context.Canceled)
	s.Tasks.Join()
	nodes := s.Nodes.All()
	s.Tasks.Unlock()
	for _, n := range nodes {
		n.Link.Put()
	}
}

// Errorf returns an error that names the pool.
func (s *Survey) Errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", s.Name, fmt.Errorf(format, args...))
}

// visit opens a survey for the time of f. No clock ticks meanwhile.
func visit(ctx context.Context, cfg Config, f func(*Survey) error) error {
	s, err := Open(cfg)
	if err != nil {
		return err
	}
	defer s.Close()
	forget := stopWith(ctx, s.Tasks)
	defer forget()
	err = s.Tasks.Do(func() error {
		for _, n := range s.Nodes.All() {
			// An RDMA connection can take long to register its memory. f reports a failure.
			_ = n.Link.Connect(&s.Tasks.Monitor, time.Minute, s.Tasks.Stopped)
		}
		return f(s)
	})
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return s.Errorf("%w", ctx.Err())
	}
	return s.Errorf("%w", err)
}

// stopWith stops tasks when ctx ends, unless forget has been called.
func stopWith(ctx context.Context, tasks *task.Group) (forget func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	stop := context.AfterFunc(ctx, func() {
		tasks.Lock()
		defer tasks.Unlock()
		tasks.Stop(ctx.Err())
	})
	return func() { stop() }
}

// Each runs f for some members side by side. It returns those for which it failed,
// and the error of the first of them, with its name.
func (s *Survey) Each(v *wire.View, ids wire.Set, f func(id int) error) (failed wire.Set, err error) {
	failures := s.Tasks.Each(ids, f)
	failed = failures.Members()
	if failed == 0 {
		return 0, nil
	}
	first := failed.First()
	return failed, fmt.Errorf("%s: %w", s.Roster.Name(v, first), failures[first])
}
