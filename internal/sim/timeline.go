package sim

// In this scenario a migratable gateway hands the pool over and opens it again, and the pool is then
// recovered from a member that lacks durable writes. Clients that have stayed connected must get no
// answer from it (P2). A gateway without clients must go on.

import (
	"context"
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// turn is what a migratable gateway carries from one opening of a pool to the next.
type turn struct {
	timeline   uint64
	hasClients bool
}

func (w *world) recoverBetweenTurns() {
	p := w.pools[0]
	if !p.hasSpareCopy() {
		return
	}
	defer w.stage()()
	w.count("scenarios: recovery between turns")
	first := p.current
	r := &recovery{w: w, pool: p, survivor: p.storeOn(pick(w, w.hosts...)), returns: afterRecovery}
	r.id = r.survivor.info().Member
	r.lost = w.hostsBut(r.survivor.host)
	r.dropSurvivor()

	other := p.openElsewhere(migratable)
	other.claim()
	first.awaitSuccessor(time.Minute, "a request to a migratable one")
	last := turn{timeline: first.open.Succession().Timeline, hasClients: w.chance(0.75)}
	next := w.newGateway("").attachWith(p, nil, migratable, last)
	w.rt.Sleep(time.Second)

	other.gateway.crash(false)
	for _, h := range r.lost {
		h.kill(false)
	}
	r.survivor.host.start()
	if w.chance(0.5) {
		next.claim() // so the operator recovers the pool through this very gateway
	}
	p.recovery = r
	r.bringBack()
	p.recovery = nil
	if !w.failed() {
		next.checkAfterRecovery(last.hasClients)
	}
}

func (a *attachment) checkAfterRecovery(hasClients bool) {
	w := a.w
	a.claim()
	w.within(time.Minute, func() bool { return a.assembled || !a.alive() })
	switch {
	case hasClients && a.assembled:
		a.fail("P2: it serves clients that were connected before a recovery")
	case hasClients && (a.alive() || !errors.Is(a.open.Ended(context.Background()), rmr.ErrDataLost)):
		a.fail("P2: it has not told its clients of a recovery: %s", a.status().Reason)
	case hasClients:
		w.count("clients that a recovery has failed between turns")
	case !a.assembled:
		a.fail("%w: it has no clients, and does not serve after a recovery: %s", ErrStuck, a.status().Reason)
	}
}
