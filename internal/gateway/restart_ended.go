package gateway

// A restart must not paper over a final end: the clients of that pool have cached what it may no longer
// hold, and some reconnect by themselves. So the successor lists such a pool as ended, and never opens it.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// finalCause is an error for which [Final] holds, with its name on the shelf.
type finalCause struct {
	name string
	err  error
}

var finalCauses = []finalCause{
	{"data lost", rmr.ErrDataLost},
	{"fenced", rmr.ErrFenced},
	{"held", rmr.ErrHeld},
	{"unsupported", rmr.ErrUnsupported},
	{"unfinished clone", rmr.ErrUnfinishedClone},
	{"not assigned", rmr.ErrNotAssigned},
}

// earlierEnd is the error of a pool that has ended under a predecessor.
type earlierEnd struct{ shelf.Ended }

func (e *earlierEnd) Error() string { return fmt.Sprintf("pool %s: %s", e.Name, e.Reason) }

// Unwrap takes a cause of a later release for one that this release does not support, which is final too.
func (e *earlierEnd) Unwrap() error {
	for _, cause := range finalCauses {
		if cause.name == e.Cause {
			return cause.err
		}
	}
	return rmr.ErrUnsupported
}

func (e *earlierEnd) status() Status {
	s := rmr.Status{Pool: e.Name, ID: e.ID, State: rmr.Failed, Reason: e.Reason, Members: []rmr.MemberStatus{}}
	if errors.Is(e, rmr.ErrFenced) {
		s.State = rmr.Fenced
	}
	return Status{Status: s, Gateway: &Process{PID: os.Getpid(), Listen: []listen.Addr{}}}
}

// findEarlierEnd returns nil unless the predecessor has left the pool ended.
func findEarlierEnd(ended []shelf.Ended, pool string) *earlierEnd {
	for _, e := range ended {
		if e.Name == pool {
			return &earlierEnd{e}
		}
	}
	return nil
}

// finalEnds describes the volumes whose end was final.
func (g *Gateway) finalEnds() (ended []shelf.Ended) {
	for _, v := range g.list() {
		if !v.lifecycle.isFinal() {
			continue
		}
		err := v.lifecycle.err
		cause := slices.IndexFunc(finalCauses, func(c finalCause) bool { return errors.Is(err, c.err) })
		ended = append(ended, shelf.Ended{
			Name: v.config.Name, ID: v.status().ID, Cause: finalCauses[cause].name,
			Reason: strings.TrimPrefix(err.Error(), "pool "+v.config.Name+": "),
		})
	}
	return ended
}

// planEnded takes the place of plan. The volume has a front only to keep its addresses from serving as another pool's default.
func (g *Gateway) planEnded(p PoolConfig, end *earlierEnd) (_ *volume, err error) {
	v := newVolume(g.config, p)
	v.earlierEnd = end
	v.front, err = g.frontFor(p.Listen)
	return v, v.wrap(err)
}

// openEnded takes the place of open and run. The volume tells its status, and refuses all else.
func (v *volume) openEnded() (err error) {
	v.lifecycle.stop = func() {}
	v.lifecycle.err = v.earlierEnd
	close(v.lifecycle.ended)
	v.log.Error().Err(v.earlierEnd).Msg("not serving, since it has ended before the restart; " +
		"once its clients are stopped, reload without its table and with it, or stop the gateway and start it again")
	mux := &control.Mux{Log: v.log, Refusal: v.earlierEnd}
	GetStatus.Handle(mux, func(context.Context, none, control.Progress) (Status, error) { return v.status(), nil })
	v.control, err = control.Listen(socketPrefix+v.config.Name, mux)
	return err
}
