package control

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	// maxReadErrors is how many reads a member may fail before it is dropped.
	maxReadErrors = 100
	// notableDelay is how long requests wait for a member before its row says so.
	notableDelay = 2 * time.Second
)

// watcher polls the active members, takes the data path's news, and keeps track of
// the members that fail.
type watcher struct {
	*state
	members [wire.MaxMembers + 1]watched
	// lostCache holds the members that were seen to lose their caches since they joined.
	lostCache wire.Set
	// rival says that a member has promised a higher epoch to another gateway.
	rival bool
}

type watched struct {
	// activation changes whenever the member starts or stops being active. An answer
	// that was asked for in an earlier one is ignored.
	activation uint64
	server     uint64 // the process that last answered as an active member, or 0
	readErrors int
	waited     int64 // ticks for which it has owed the data path an answer
	speed      speed
	backoff    backoff
}

// takeNews brings the controller up to date with the data path, which suspects members
// on its own. Whatever decides by suspects or lost caches calls it first.
func (w *watcher) takeNews() {
	news := w.data.TakeNews()
	if news.Panic != nil {
		w.Tasks.OnPanic(news.Panic)
	}
	for id := range wire.Everyone.All() {
		m := &news.Members[id]
		if m.LostCache {
			w.lostCache |= wire.One(id)
		}
		if m.Failure != nil {
			w.suspect(id, m.Failure)
		}
		if m.ReadErrors > 0 {
			w.countReadErrors(id, m.ReadErrors, m.ReadError)
		}
	}
}

func (w *watcher) tick() {
	w.Clock.Tick++
	for id, ticks := range w.data.Tick() {
		w.members[id].waited = ticks
	}
}

// isWell reports whether a member is active and has not failed.
func (w *watcher) isWell(id int) bool { return w.serving && (w.view.Active &^ w.suspects).Has(id) }

// suspect takes note that an active member has failed. Nothing more is sent to it, and
// whatever it owes waits for the next view.
func (w *watcher) suspect(id int, cause error) {
	if !w.isWell(id) {
		w.noteLostCache(id, cause)
		return
	}
	w.suspects |= wire.One(id)
	w.data.Suspect(id)
	w.deactivate(id)
	w.blame(id, cause)
	if wire.CodeOf(cause) == wire.Stale {
		w.rival = true
	}
	w.Tasks.Broadcast()
}

// noteLostCache remembers what the member's disk may not let it record.
func (w *watcher) noteLostCache(id int, answer error) {
	if wire.CodeOf(answer) == wire.WriteFailed {
		w.lostCache |= wire.One(id)
	}
}

// noteReportedLosses remembers the lost caches that members report. A member forgets its own
// when it stores the next view, which may never be committed.
func (w *watcher) noteReportedLosses(c *plan.Census) {
	for id := range c.Present.All() {
		if c.Reports[id].LostCache {
			w.lostCache |= wire.One(id)
		}
	}
}

// blame records why a member is out, and when it may try to come back.
func (w *watcher) blame(id int, cause error) {
	w.noteLostCache(id, cause)
	m := &w.Roster.Members[id]
	silent := m.Node != nil && w.Clock.Tick-m.Node.HeardAt >= 4
	kind := classify(cause, silent)
	m.SetOut(cause.Error(), kind == stalled || kind == diskFailed)
	w.members[id].backoff.failed(kind, w.Clock, w.now())
}

func (w *watcher) countReadErrors(id, n int, cause error) {
	m := &w.members[id]
	if m.readErrors == 0 {
		w.log.Warn().Int("member", id).Err(cause).Msg("a read failed; it is tried elsewhere, and the range rewritten")
	}
	m.readErrors += n
	if m.readErrors >= maxReadErrors && plan.CanDrop(&w.view, w.suspects|wire.One(id)) {
		w.suspect(id, cause)
	}
}

func (w *watcher) deactivate(id int) { w.members[id].activation++ }

// whenDeactivated returns a condition that is true once the member's present activation is over.
func (w *watcher) whenDeactivated(id int) func() bool {
	activation := w.members[id].activation
	return func() bool { return w.members[id].activation != activation }
}

// activate follows a committed view that has made a member active.
func (w *watcher) activate(id int) {
	m := &w.members[id]
	m.activation++
	m.readErrors = 0
	m.speed = speed{}
	w.welcome(id)
	over := w.whenDeactivated(id)
	w.Tasks.Go(func() { w.keepPolling(id, over) })
}

// welcome forgets what has kept a member out.
func (w *watcher) welcome(id int) {
	w.members[id].backoff.joinedAt = w.now()
	w.Roster.Members[id].SetOut("", false)
	w.lostCache &^= wire.One(id)
}

// forget drops what is known of an id whose store has left the pool.
func (w *watcher) forget(id int) { w.members[id] = watched{activation: w.members[id].activation + 1} }

func (w *watcher) keepPolling(id int, over func() bool) {
	health := &w.Roster.Members[id].Health
	wait := w.Clock.Period / 256
	for {
		if w.view.Complete.Has(id) || health.Synced {
			wait = w.Clock.Period
		}
		w.Tasks.WithinAbout(wait, over)
		if over() {
			return
		}
		before := health.Dirty[0]
		w.poll(id, false)
		wait = nextPoll(wait, w.Clock.Period, before, health.Dirty[0])
	}
}

// nextPoll returns how long to wait before a syncing member is polled again. Only the
// end of a resync should be noticed soon, so the wait doubles up to the period, unless
// the dirty bytes fall fast enough to be gone before that.
func nextPoll(last, period time.Duration, dirtyBefore, dirty int64) time.Duration {
	next := min(2*last, period)
	if dirty >= dirtyBefore {
		return next
	}
	timeLeft := float64(last) * float64(dirty) / float64(dirtyBefore-dirty)
	return time.Duration(min(float64(next), max(timeLeft/2, float64(period/16))))
}

// poll checks on a member, and tells it which writes have been acknowledged. With
// settle the member also clears its intent map at once.
func (w *watcher) poll(id int, settle bool) {
	if !w.isWell(id) {
		return
	}
	over := w.whenDeactivated(id)
	asked := w.Clock.Tick
	var health wire.Health
	err := w.Calls.Ask(w.Roster.Target(&w.view, id), survey.Question{
		Op: wire.OpPoll, View: w.view.ID, Answer: &health, Abort: over,
		Body: &wire.Poll{Gateway: w.Gateway, Retire: w.data.State().AckedUpTo, Settle: settle, Members: w.view.Members},
	})
	if over() {
		return
	}
	if err != nil {
		w.suspect(id, err)
		return
	}
	w.hear(id, &health, asked)
	w.Tasks.Broadcast()
}

// hear takes in what a member says of itself when it is polled or given a view.
func (w *watcher) hear(id int, health *wire.Health, asked int64) {
	m := &w.Roster.Members[id]
	if health.Problem != "" && health.Problem != m.Health.Problem {
		w.log.Warn().Int("member", id).Str("cause", health.Problem).Msg("member has a problem")
	}
	m.Health = *health
	m.Node.NoteProgress(health.Progress, asked, w.Clock.Tick)
	w.members[id].server = m.Node.Link.ServerID()
	w.members[id].speed.add(w.now(), health.Dirty[0])
	if recorded := &w.view.Members[id]; recorded.Store == m.Node.Store && recorded.Mark.Less(health.Mark) {
		recorded.Mark = health.Mark
	}
	w.tellZeroing()
}

// tellZeroing counts the members that are out too, since they will have to follow.
func (w *watcher) tellZeroing() {
	var slowPunch, slowZero bool
	for id := range w.view.Data().All() {
		health := &w.Roster.Members[id].Health
		slowPunch = slowPunch || health.SlowPunch
		slowZero = slowZero || health.SlowZero
	}
	w.data.SetZeroing(slowPunch, slowZero)
}

// picture draws the pool as it is now.
func (w *watcher) picture() *survey.Picture {
	w.takeNews()
	p := w.outline()
	p.Retries = w.data.State().Retries
	for id := range w.view.All().All() {
		w.completeRow(p, id)
	}
	return p
}

func (w *watcher) completeRow(p *survey.Picture, id int) {
	m := &w.members[id]
	row := &p.Rows[id]
	row.SyncSpeed = int64(m.speed.perSecond)
	if !w.serving {
		return
	}
	// An idle pool drops a member that has restarted only at the next poll.
	if row.Link != nil && m.server != 0 && m.server != row.Link.ServerID() {
		p.Up &^= wire.One(id)
		if row.Reason == "" {
			row.Reason = "it has restarted"
		}
	}
	if waited := time.Duration(m.waited) * w.Clock.Period; waited >= notableDelay {
		row.Delay = fmt.Sprintf("requests have waited for it for %v", waited.Round(time.Second))
	}
	if wait := m.backoff.retryAt.Sub(w.now()); wait > w.Clock.Pace {
		row.Reason += fmt.Sprintf("; next try in %v", wait.Round(time.Second))
	}
}

// speed estimates how fast a dirty map shrinks.
type speed struct {
	at        time.Time
	dirty     int64
	perSecond float64
}

func (s *speed) add(now time.Time, dirty int64) {
	seconds := now.Sub(s.at).Seconds()
	if seconds < 0.2 {
		return
	}
	rate := float64(max(s.dirty-dirty, 0)) / seconds
	if s.perSecond < 1 {
		s.perSecond = rate
	} else {
		s.perSecond += (rate - s.perSecond) * seconds / (seconds + 3)
	}
	s.at = now
	s.dirty = dirty
}
