package control

import (
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// ErrHandedOver is how a pool is closed for a successor.
var ErrHandedOver = fmt.Errorf("%w, and handed over to another gateway", ErrClosed)

// Refused is a holder's answer that asking again will not change.
type Refused struct{ Why string }

func (r *Refused) Error() string { return r.Why }

// HandOver is a migratable gateway's side of hand-overs, in both directions.
type HandOver struct{ commands }

// claim says whether the clients of a migratable gateway have asked for the pool.
type claim struct {
	made bool
	// soonUntil is until when the pool is expected at any moment.
	soonUntil time.Time
}

// Claim has ask send a request to whoever holds the pool, until this gateway has served or the pool has
// ended. If the holder is gone, it takes the pool as any standby would.
func (h *HandOver) Claim(ask func(request []byte) error) {
	_ = h.Tasks.Do(func() error { // a panic ends the pool
		h.claim.made = true
		h.Tasks.Broadcast()
		over := func() bool { return h.served || h.closing || h.Tasks.Stopped() }
		for pause := h.Clock.Period / 100; ; pause = min(2*pause, h.Clock.Period) {
			h.Tasks.Until(func() bool { return over() || h.outage.standingBy })
			if over() {
				return nil
			}
			var err error
			h.Tasks.Unlocked(func() { err = ask(wire.HandOver(h.Gateway)) })
			if !over() {
				h.Tasks.Within(h.takeAnswer(err, pause), over)
			}
		}
	})
}

// takeAnswer acts on the holder's answer, and returns when to ask again.
func (h *HandOver) takeAnswer(answer error, pause time.Duration) time.Duration {
	if refused, ok := errors.AsType[*Refused](answer); ok {
		h.views.end(h.Errorf("%w, %s", plan.ErrHeld, refused.Why))
		return 0
	}
	if answer != nil {
		h.log.Debug().Err(answer).Msg("the pool has not been handed over yet")
		return pause
	}
	h.claim.soonUntil = h.now().Add(h.Clock.Period)
	h.Tasks.Broadcast()
	return h.Clock.Period
}

// GiveUp ends the pool, since it cannot be claimed.
func (h *HandOver) GiveUp(why error) {
	h.Tasks.Lock()
	defer h.Tasks.Unlock()
	h.views.end(why)
}

// Begin makes the pool's next Close a hand-over, and reports whether the caller is to close it.
func (h *HandOver) Begin(successor uint64) (begun bool, err error) {
	err = h.Tasks.Do(func() error {
		switch {
		case successor == h.Gateway:
			return nil // its own request has found that the members keep the pool for it
		case h.closing || h.successor != 0:
			return errors.New("its gateway is letting go of it")
		case !h.cfg.Migratable && h.view.Assignment.Shared:
			return errors.New("a command holds it for a moment")
		case h.served && !h.cfg.Migratable:
			return &Refused{Why: h.cfg.Host + ", which is not migratable; restart it with --migratable, or stop it"}
		case h.troubled():
			return errors.New("its gateway is waiting for members")
		}
		h.successor = successor
		begun = true
		return nil
	})
	return begun, err
}
