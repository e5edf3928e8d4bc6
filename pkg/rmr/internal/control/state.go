// Package control holds a pool for a gateway: it assembles it, drops the members
// that fail, has them join again, and carries out an operator's changes. It asks
// package plan what to do, does it through package survey, and gives each committed
// view to the data path. It never sees a request's data.
//
// Its parts run as tasks of one [task.Group], so each reads as straight-line code
// under one lock, which the data path never takes. Each part uses only those above it:
//
//	state         what all parts read: the view, and whether the pool serves
//	watcher       polls the active members, and keeps track of those that fail
//	announcer     draws the status, and logs its changes
//	committer     changes the view, one change at a time
//	slowJudge     names the members that are slow
//	asideKeeper   sets a slow member aside, until a trial shows that it keeps up
//	witnessKeeper keeps the witness up to date
//	recruiter     finds members that are out; a memberJoin brings one in
//	standbyTimer  tells a standby which members still hear from the holder
//	assembler     makes the first view of an epoch
//	patrol        looks at addresses that no member uses
//	Members, Settings, Paths, Recovery, Upgrade   an operator's commands
//	HandOver      asks for the pool, and lets another gateway have it
//	Layout        keeps the snapshots' layout in the view
//	Controller    starts and ends the rest
package control

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// state is what all parts of the controller read. Each field says which part writes it.
type state struct {
	*survey.Survey
	cfg  Config
	log  zerolog.Logger
	data *datapath.Path

	// The committer's. view is the last committed one or, until the pool has served,
	// the newest that the assembler has seen. The watcher raises its marks.
	shape   wire.Shape
	view    wire.View
	served  bool // ever
	serving bool // now

	suspects  wire.Set // the watcher's: active members that have failed
	outage    outage   // the assembler's
	edits     edits    // an operator's
	closing   bool     // the controller's
	witnessUp wire.ID  // the witnessKeeper's: the store of a witness that is up, or zero

	storesBusy bool // the commands': one has the members work on their stores

	claim     claim  // HandOver's
	successor uint64 // HandOver's: the gateway for which it is closing, or 0

	slow  [wire.MaxMembers + 1]string // the slowJudge's: why a member is slow, or ""
	aside wire.Set                    // the asideKeeper's, unless an operator enables one: slow members that may not join
}

// outage describes the time in which the pool does not serve.
type outage struct {
	since  time.Time
	reason string
	needed wire.Set
	// blocked says that the pool waits for members, not merely for the next attempt.
	blocked bool
	// standingBy says that it waits only because the pool is another gateway's.
	standingBy bool
	// census is the last that found a view, or nil if the last found none.
	census *plan.Census
	cursor survey.Cursor
	failed wire.Set // in the last attempt
	// attempts counts those that have failed, in all outages.
	attempts int
}

// edits are changes that an operator has asked for, and that a waiting pool must act
// on before a view can record them.
type edits struct {
	enable wire.Set
	addr   [wire.MaxMembers + 1]string
}

// troubled reports whether clients are waiting for a change of view.
func (s *state) troubled() bool { return !s.serving || s.suspects != 0 }

// steady reports whether the pool serves, and needs no change of view.
func (s *state) steady() bool {
	if s.troubled() {
		return false
	}
	_, due := s.upkeep()
	return !due
}

// upkeep returns the next view that a serving pool needs, although nothing has failed.
func (s *state) upkeep() (next wire.View, due bool) {
	next = s.view
	for id := range (next.Active &^ next.Complete).All() {
		if s.Roster.Members[id].Health.Synced {
			next.Complete |= wire.One(id)
		}
	}
	next.WitnessOut = s.witnessIsOut()
	if next.Complete == s.view.Complete && next.WitnessOut == s.view.WitnessOut && s.edits == (edits{}) {
		return plan.StepAutoW(next)
	}
	next.Disabled &^= s.edits.enable
	for id := range next.All().All() {
		if addr := s.edits.addr[id]; addr != "" {
			next.Members[id].Addr = addr
		}
	}
	return next, true
}

// await waits until ready, unless the pool or ctx ends.
func (s *state) await(ctx context.Context, ready func() bool) error {
	err := s.Tasks.Wait(ctx, ready)
	if err != nil && !s.Tasks.Stopped() && !s.serving {
		return s.Errorf("%s: %w", s.whyWaiting(), err)
	}
	return err
}

// whyWaiting is the outage's reason for a reader who does not see the members' rows.
func (s *state) whyWaiting() string {
	why := s.outage.reason
	p := s.outline()
	for id := range s.outage.needed.All() {
		why += fmt.Sprintf("; member %d: %s", id, p.WhyOut(id))
	}
	return why
}

func (s *state) checkID(id int) error {
	all := s.view.All()
	if all == 0 {
		return s.Errorf("%s", s.outage.reason)
	}
	if !all.Has(id) {
		return s.Errorf("there is no member %d; it has %s", id, all)
	}
	return nil
}

func (s *state) name(id int) string { return s.Roster.Name(&s.view, id) }

func (s *state) whyOut(id int) string { return s.name(id) + ": " + s.outline().WhyOut(id) }

func (s *state) now() time.Time { return s.Tasks.Runtime.Now() }
