package control

import (
	"cmp"
	"errors"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// maxUntold bounds the changes that wait for a slow listener; the oldest are skipped.
const maxUntold = 256

// announcer logs each change of state with its cause, and passes it to the listener.
type announcer struct {
	*state
	watch *watcher

	// What has last been said.
	pool      poolNews
	members   [wire.MaxMembers + 1]survey.MemberState
	discarded [wire.MaxMembers + 1]string

	untold  []*survey.Picture
	telling bool
}

type poolNews struct {
	state   survey.State
	needed  wire.Set
	blocked bool
}

func (a *announcer) announce() {
	if errors.Is(a.Tasks.Err(), ErrClosed) {
		return
	}
	// A member that was clean is complete a moment after it joins, which is no news.
	if !a.troubled() && !a.steady() {
		return
	}
	p := a.watch.picture()
	membersChanged := a.logMembers(p)
	poolChanged := a.logPool(p)
	if (membersChanged || poolChanged) && a.cfg.OnChange != nil {
		a.tell(p)
	}
}

func (a *announcer) logMembers(p *survey.Picture) (changed bool) {
	for id := range wire.Everyone.All() {
		row := &p.Rows[id]
		if row.Discarded != "" && row.Discarded != a.discarded[id] {
			a.log.Warn().Int("member", id).Msg(row.Discarded)
		}
		a.discarded[id] = row.Discarded
		if p.StandingBy {
			continue // Its census may straddle the holder's change of view, and so make a sound member look stale.
		}

		var now survey.MemberState
		var why string
		if p.View.All().Has(id) {
			now, why = p.MemberState(id)
		}
		if now == a.members[id] {
			continue
		}
		a.members[id] = now
		changed = true
		bad := now == survey.MemberFailed || now == survey.MemberReconnecting
		a.event(bad, why).Int("member", id).Str("address", row.Address).Msgf("member is %s", cmp.Or(now, "removed"))
	}
	return changed
}

func (a *announcer) logPool(p *survey.Picture) (changed bool) {
	state, why := p.State()
	now := poolNews{state, p.Needed, a.outage.blocked && !a.serving}
	if now == a.pool {
		return false
	}
	a.pool = now
	a.event(state != survey.Healthy, why).Msgf("pool is %s", state)
	return true
}

func (a *announcer) event(bad bool, cause string) *zerolog.Event {
	level := zerolog.InfoLevel
	if bad {
		level = zerolog.WarnLevel
	}
	e := a.log.WithLevel(level)
	if cause != "" {
		e = e.Str("cause", cause)
	}
	return e
}

// tell passes the pictures on in order, and without the lock.
func (a *announcer) tell(p *survey.Picture) {
	if len(a.untold) == maxUntold {
		a.untold = a.untold[1:]
	}
	a.untold = append(a.untold, p)
	if a.telling {
		return
	}
	a.telling = true
	a.Tasks.Go(func() {
		for len(a.untold) > 0 {
			next := a.untold[0]
			a.untold = a.untold[1:]
			a.Tasks.Unlocked(func() { a.cfg.OnChange(next) })
		}
		a.telling = false
	})
}
