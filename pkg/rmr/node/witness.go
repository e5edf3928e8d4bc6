package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// witness takes the views and polls of a store that holds no data. Such a store never joins:
// it stores any view that is newer than its own, unless it has promised a higher epoch.
type witness struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	holder    *holder
	durable   *durability
}

// install runs in turn. A view may arrive after its successor, which then stands for it.
func (w *witness) install(v *wire.View, from *rtrs.Peer) error {
	held := w.meta.view()
	if v.ID.Epoch < w.meta.state.Promised && !knockout.Off(knockout.WitnessKeepsPromise) {
		return errStale
	}
	if !held.ID.IsZero() && !w.meta.isWitnessIn(held) {
		return errForeignView
	}
	if err := checkNeeds(v); err != nil {
		return err
	}
	if err := w.durable.quiesce(); err != nil {
		return err
	}
	if v.ID.Less(held.ID) {
		return w.durable.saveState()
	}

	// Whatever an old image or a truncation has made it forget is older than this view.
	state := &w.meta.state
	isNewEpoch := v.ID.Epoch > state.Promised
	state.Promised = max(state.Promised, v.ID.Epoch)
	w.meta.trustAgain()
	w.meta.count = max(w.meta.count, v.Members[v.Witness].Mark.Count) + 1
	v.Members.Raise(&held.Members)
	w.meta.hold(v)
	w.holder.noteInstall(v.Gateway, isNewEpoch, from, w.mon.rt.Now())
	return w.durable.saveState()
}

// poll refuses a gateway whose view the store does not hold, which then installs it again.
func (w *witness) poll(view wire.ViewID, req *wire.Poll, from *rtrs.Peer) error {
	if view.Epoch < w.meta.state.Promised {
		return errStale
	}
	unfit := w.admission.failure != nil || w.admission.missing != nil || w.meta.state.Untrusted
	if unfit || w.meta.saved.View.Less(view) {
		return w.admission.refusal()
	}
	w.holder.notePoll(req.Gateway, from, w.mon.rt.Now())
	// The marks are what shows an old image of one member, when the other is gone.
	raised := w.meta.view().Members.Raise(&req.Members)
	if raised {
		return w.durable.saveState()
	}
	return nil
}
