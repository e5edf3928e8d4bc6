package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var (
	errStopping    = wire.Refuse(wire.Unjoined, "the member is stopping")
	errUnjoined    = wire.Refuse(wire.Unjoined, "the member has restarted or failed since it joined")
	errIncomplete  = wire.Refuse(wire.Unjoined, "the member has no complete copy")
	errStale       = wire.Refuse(wire.Stale, "a newer gateway has claimed the member")
	errNoSuchStore = wire.Refuse(wire.NoStore, "the node does not have this store")
)

// admission owns a member's standing, decides which requests that lets in, and
// counts those that have reached the disk.
type admission struct {
	mon  *monitor
	meta *metadata

	standing standing
	failure  error // why it is failed or halted, and otherwise nil
	missing  error // why a restart would not find the store, and otherwise nil
	// incarnation changes whenever the member is unjoined. It starts at random, so a
	// gateway that repeats it as a token shows that nothing has come in between.
	incarnation uint64
	joinView    wire.ViewID // that it is joining, or last joined with
	running     int         // disk operations that a join waits for
}

func (a *admission) is(s standing) bool { return a.standing == s }

func (a *admission) joined() bool { return a.is(syncing) || a.is(synced) }

// admit checks the view of a request that only a joined member serves. A request
// from before the join may have waited in the network for any time, and the maps
// of the join do not cover it.
func (a *admission) admit(view wire.ViewID) error {
	switch {
	case knockout.Off(knockout.OlderViewsRefused) && a.joined():
		return nil
	case view.Epoch < a.meta.state.Promised:
		return errStale
	case !a.joined():
		return a.refusal()
	case view.Less(a.joinView) || view.Epoch != a.joinView.Epoch:
		return a.refusal()
	}
	return nil
}

// refusal answers a request for which the member is in no state.
func (a *admission) refusal() error {
	switch {
	case a.failure != nil:
		return a.failure
	case a.missing != nil:
		return a.missing
	case a.mon.closed:
		return errStopping
	}
	return errUnjoined
}

// still refuses work that began in another incarnation.
func (a *admission) still(incarnation uint64) error {
	if a.incarnation != incarnation {
		return a.refusal()
	}
	return nil
}

// enter begins a disk operation that a join must wait for, and leave ends it.
func (a *admission) enter() {
	invariant.Check(a.joined(), "only a joined member starts work on its data")
	a.running++
}

func (a *admission) leave() {
	a.running--
	if a.drained() && !a.joined() {
		a.mon.Broadcast()
	}
}

func (a *admission) drained() bool { return a.running == 0 }

// mayJoin reports whether view is newer than all that the member has held or set out to join.
func (a *admission) mayJoin(view wire.ViewID) bool {
	return !a.joined() && a.meta.view().ID.Less(view) && a.joinView.Less(view)
}

// advance takes a step towards a full copy, within one incarnation.
func (a *admission) advance(next standing) {
	if next == synced {
		invariant.Check(a.meta.own().Count() == 0, "a synced member has nothing to fetch")
	}
	a.standing.moveTo(next)
}

// awaitView makes the member ready or leading. It then installs that view and no other.
func (a *admission) awaitView(next standing, view wire.ViewID) {
	a.advance(next)
	a.joinView = view
}

// unjoin cancels all work that has not reached the disk. A failure outlasts it.
func (a *admission) unjoin(next standing) {
	if a.failure == nil {
		a.standing.moveTo(next)
	}
	a.reincarnate()
}

func (a *admission) reincarnate() {
	a.incarnation++
	a.mon.Broadcast()
}

// fail unjoins the member until it is healed. The first cause is the one that it keeps.
func (a *admission) fail(doing string, cause error) {
	if a.failure == nil {
		a.mon.log.Error().Err(cause).Msgf("cannot %s; the store leaves the pool until it has joined again", doing)
		a.failure = wire.Refuse(wire.WriteFailed, "cannot %s: %v", doing, cause)
		a.standing.moveTo(failed)
	}
	a.reincarnate()
}

// noteMissing unjoins the member, and keeps it out until noteFound. Its data and
// its table stay good, so it then joins like any member that was out.
func (a *admission) noteMissing(cause error) {
	missing := wire.Refuse(wire.NoStore, "its store is not usable: %v", cause)
	if a.missing == nil || a.missing.Error() != missing.Error() {
		a.mon.log.Error().Err(cause).Msg("the store leaves the pool until it is back in its place")
	}
	a.missing = missing
	if !a.mon.closed {
		a.unjoin(unjoined)
	}
}

func (a *admission) noteFound() {
	if a.missing != nil {
		a.mon.log.Info().Msg("the store is back in its place")
	}
	a.missing = nil
}

// healed follows the drop of a failed member's cache.
func (a *admission) healed() {
	a.standing.moveTo(unjoined)
	a.failure = nil
}

// halt follows a panic. To the pool it is as if the node had been killed: the store
// stays as it is on the disk, and attaching it again starts from there.
func (a *admission) halt(cause *invariant.Failure) {
	logPanic(&a.mon.log, cause, "the store is out of use until it is attached again")
	if a.is(halted) {
		return
	}
	code := wire.Refused
	if a.is(failed) {
		code = wire.WriteFailed // it may not be on record, so the gateway must remember it
	}
	a.failure = wire.Refuse(code, "%v; the store is out of use until it is attached again, or its node restarts", cause)
	a.standing.moveTo(halted)
	a.reincarnate()
}
