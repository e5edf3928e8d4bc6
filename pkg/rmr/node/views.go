package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

var errForeignView = wire.Refuse(wire.Invalid, "the view does not fit this store")

// views takes what a gateway says about the pool: its views, and its polls.
type views struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	table     *table
	holder    *holder
	durable   *durability
	intent    *intent
	syncer    *syncer
	resolver  *resolver
	boot      wire.ID // of the host
}

// confirm gives a new store the view that its pool is created with.
func (vs *views) confirm(v *wire.View) error {
	if !vs.meta.view().ID.IsZero() || v.ID.Epoch != 0 {
		return errForeignView
	}
	if v.Find(vs.meta.id) == 0 || v.Size != vs.meta.shape.Size && !vs.meta.isWitnessIn(v) {
		return errForeignView
	}
	if err := checkNeeds(v); err != nil {
		return err
	}
	vs.meta.hold(v)
	return vs.durable.saveState()
}

// install stores a view and, at the end of a join, makes the member serve.
//
// Writes go on meanwhile. So the maps for members that leave are marked from before
// the view is durable, which is harmless if it never is, and those for members that
// return are cleared only afterwards.
func (vs *views) install(v *wire.View) error {
	held := *vs.meta.view()
	endsJoin := !vs.admission.joined()
	if v.ID.Epoch < vs.meta.state.Promised {
		return errStale
	}
	if v.ID == held.ID && !endsJoin {
		return nil
	}
	if err := vs.mayInstall(v); err != nil {
		return err
	}

	vs.markLeavers(&held, v)
	if endsJoin {
		vs.forgetWhatTheJoinMends()
	} else {
		vs.markNewcomers(&held, v)
	}
	v.Members.Raise(&held.Members)
	vs.meta.hold(v)
	if err := vs.save(); err != nil {
		return err
	}

	upToDate := wire.Everyone &^ vs.meta.out
	for id := range upToDate.All() {
		vs.meta.mapFor(id).Clear(0, wire.MaxChunks)
	}
	if endsJoin {
		vs.table.restart()
		vs.syncer.start()
		vs.resolver.start()
	}
	if held.Sync != v.Sync {
		vs.syncer.noteNewSettings()
	}
	vs.mon.log.Debug().Stringer("view", v.ID).Stringer("active", v.Active).Stringer("complete", v.Complete).Msg("view installed")
	vs.mon.Broadcast()
	return nil
}

func (vs *views) mayInstall(v *wire.View) error {
	a := vs.admission
	self := v.Find(vs.meta.id)
	awaited := (a.is(ready) || a.is(leading)) && v.ID == a.joinView
	switch {
	case !vs.meta.view().ID.Less(v.ID) || v.ID.Epoch != a.joinView.Epoch:
		return a.refusal()
	case !a.joined() && !awaited:
		return a.refusal()
	case !v.Active.Has(self) || v.Size > vs.meta.shape.Size:
		return errForeignView
	case v.Complete.Has(self) && !a.is(synced) && !a.is(leading):
		return errIncomplete
	}
	return checkNeeds(v)
}

// markLeavers notes, for each member that is dropped, the writes that may not have reached it.
func (vs *views) markLeavers(held, next *wire.View) {
	if knockout.Off(knockout.DropAddsTable) {
		return
	}
	leavers := held.Active &^ next.Active
	for id := range leavers.All() {
		vs.table.addTo(vs.meta.mapFor(id))
	}
}

// markNewcomers has a new member fetch everything, whatever its store says of itself.
func (vs *views) markNewcomers(held, next *wire.View) {
	out := next.Data() &^ next.Active
	for id := range out.All() {
		if next.Members[id].Store != held.Members[id].Store {
			vs.meta.mapFor(id).Set(0, wire.MaxChunks)
		}
	}
}

// forgetWhatTheJoinMends clears what the state record says against the store. The
// maps, which are durable by now, have taken it over.
func (vs *views) forgetWhatTheJoinMends() {
	vs.meta.state.Boot = vs.boot
	vs.meta.trustAgain()
}

// save makes the view durable. A source clears its own map only then: until the view
// says that its data is the pool's, it may yet have to fetch those chunks.
func (vs *views) save() error {
	incarnation := vs.admission.incarnation
	if err := vs.durable.saveState(); err != nil {
		return err
	}
	if vs.admission.is(leading) {
		vs.meta.own().Clear(0, wire.MaxChunks)
		if err := vs.durable.saveMaps(1 << ownMap); err != nil {
			return err
		}
	}
	return vs.admission.still(incarnation)
}

func (vs *views) poll(view wire.ViewID, req *wire.Poll, from *rtrs.Peer) error {
	if err := vs.admission.admit(view); err != nil {
		return err
	}
	vs.holder.notePoll(req.Gateway, from, vs.mon.rt.Now())
	vs.table.retire(req.Retire)
	vs.syncer.noteCommitted()
	raised := vs.meta.view().Members.Raise(&req.Members)
	if raised {
		vs.meta.unsavedMarks = true
	}
	if req.Settle {
		return vs.intent.settle(true)
	}
	return nil
}

// noteReplaced records, for the operator alone, that the pool has gone on without
// this store. A store that has no view yet may be about to be added, and one with a
// view as new as the gateway's knows better.
func (vs *views) noteReplaced(committed *wire.View) error {
	held := vs.meta.view().ID
	if held.IsZero() || !held.Less(committed.ID) {
		return nil
	}
	if committed.Find(vs.meta.id) != 0 {
		return nil
	}
	vs.meta.state.Replaced = true
	return vs.durable.saveState()
}
