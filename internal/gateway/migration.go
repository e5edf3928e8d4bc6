package gateway

// An rmr.Pool that has been handed over, or has been refused a hand-over, has ended. The clients of
// a migratable gateway stay connected all the same. So the gateway opens the pool again, and
// the new one stands by until it gets a request. The life of one such rmr.Pool is a turn.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// firstAnswerPatience is how long a pool that has been opened again is taken to stand by, before a member has answered.
const firstAnswerPatience = time.Second

// migratablePool is the [servedPool] of a migratable gateway.
type migratablePool struct {
	client *Client
	config rmr.PoolConfig
	// timeline is the one that the clients knew when the last turn ended.
	timeline uint64
	log      zerolog.Logger
	queue    *storage.Queue
	tally    handOverTally

	turn atomic.Pointer[turn]
	// sessions keeps the sessions to the nodes open between two turns. It is nil otherwise.
	sessions atomic.Pointer[rmr.Relay]

	stop            context.CancelFunc
	done            chan struct{}
	cause, closeErr error // set before done
}

type turn struct {
	pool   *rmr.Pool
	opened time.Time
	before Status      // how the last turn ended; zero for the first
	taking atomic.Bool // for a command
	// life ends once the next turn is present, or none will follow.
	life context.Context
	end  context.CancelFunc
}

func openMigratable(client *Client, c rmr.PoolConfig, log zerolog.Logger) (*migratablePool, error) {
	m := &migratablePool{client: client, config: c, timeline: c.Timeline, log: log, queue: storage.NewQueue(), done: make(chan struct{})}
	if err := m.beginTurn(Status{}, false); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	go m.run(ctx)
	return m, nil
}

// beginTurn opens the same pool as before, even if the members that were named have left it since.
// flushed says that all that its clients have written is durable.
func (m *migratablePool) beginTurn(before Status, flushed bool) error {
	c := m.config
	c.ID = cmp.Or(before.ID, c.ID)
	c.Resumed = c.Resumed && !flushed
	c.Members = m.membersWith(before)
	c.Migratable = true
	c.Timeline = m.timeline
	present := make(chan struct{})
	c.OnHandOver = func() {
		<-present
		m.beginHandOver()
	}
	m.queue.ExpectTarget()
	pool, err := m.client.Open(c)
	if err != nil {
		return err
	}
	t := &turn{pool: pool, opened: time.Now(), before: before}
	t.life, t.end = context.WithCancel(context.Background())
	m.turn.Store(t)
	m.releaseSessions()
	close(present)
	var target storage.Target = pool
	if flushed {
		target = storage.Flushed(pool)
	}
	m.queue.Replay(target)
	return nil
}

func (m *migratablePool) membersWith(s Status) [][]rtrs.Addr {
	return slices.Concat(m.config.Members, s.MemberAddrs())
}

// beginHandOver is called by the pool, which then closes itself.
func (m *migratablePool) beginHandOver() {
	m.keepSessions()
	m.queue.Pause()
	m.Present().WaiveLimits() // The other host would otherwise wait for all that the limits hold back.
}

// keepSessions may fail without harm, since the next turn then dials anew.
func (m *migratablePool) keepSessions() {
	relay, err := m.client.Relay(m.config.Name, m.membersWith(Status{Status: m.Present().Status()}))
	if err != nil {
		return
	}
	if earlier := m.sessions.Swap(relay); earlier != nil {
		earlier.Close()
	}
}

func (m *migratablePool) releaseSessions() {
	if relay := m.sessions.Swap(nil); relay != nil {
		relay.Close()
	}
}

// run begins one turn after another, until ctx ends or the pool does for good.
func (m *migratablePool) run(ctx context.Context) {
	for m.cause == nil {
		t := m.turn.Load()
		m.cause = m.followTurn(ctx, t)
		t.end()
	}
	m.queue.Fail(m.cause)
	m.releaseSessions()
	close(m.done)
}

// followTurn returns nil once the next turn has begun, and otherwise why there is none.
func (m *migratablePool) followTurn(ctx context.Context, t *turn) error {
	if refused := errors.Is(t.pool.Ended(ctx), rmr.ErrHeld); refused {
		m.keepSessions()
		m.queue.Pause()
	}
	last := Status{Status: t.pool.Status()}
	m.closeErr = t.pool.Close()
	cause := t.pool.Ended(context.Background())
	switch {
	case errors.Is(cause, rmr.ErrHandedOver):
		m.noteHandOver()
	case errors.Is(cause, rmr.ErrHeld):
		m.log.Error().Err(cause).Msg("the requests that waited for the pool have failed; the next one asks for it again")
	default:
		return cause
	}
	if ctx.Err() != nil {
		return rmr.ErrClosed
	}
	if last.Size == 0 {
		last = t.before
	}
	m.timeline = t.pool.Succession().Timeline
	return m.beginTurn(last, errors.Is(cause, rmr.ErrHandedOver))
}

func (m *migratablePool) noteHandOver() {
	m.log.Info().Msg("handed the pool over to another gateway")
	warning := m.tally.add(time.Now())
	if warning != "" {
		m.log.Warn().Msg(warning)
	}
}

func (m *migratablePool) Submit(r *rmr.Request, b *sched.Batch) { m.queue.Submit(r, b) }

// Extent tells of no hole if a hand-over comes in between, which is never wrong.
func (m *migratablePool) Extent(offset, limit int64) (n int64, hole bool, err error) {
	n, hole, err = m.Present().Extent(offset, limit)
	if errors.Is(err, rmr.ErrClosed) {
		return limit, false, nil
	}
	return n, hole, err
}

func (m *migratablePool) Present() *rmr.Pool { return m.turn.Load().pool }

// Status hides the end of one turn, and the ignorance with which the next begins.
func (m *migratablePool) Status() rmr.Status {
	t := m.turn.Load()
	s := Status{Status: t.pool.Status()}
	switch {
	case s.State == rmr.Failed && !m.hasEnded():
		s.Status = changingHands(s.Status)
	case s.Size == 0 && t.before.Size > 0 && !s.Ended() && time.Since(t.opened) < firstAnswerPatience:
		s.Status = changingHands(t.before.Status)
	}
	if _, warning := m.tally.read(time.Now()); warning != "" {
		s.Warnings = append(slices.Clone(s.Warnings), warning)
	}
	return s.Status
}

func changingHands(s rmr.Status) rmr.Status {
	s.State = rmr.Waiting
	s.Reason = "standing by: the pool is changing hands"
	s.Standby = true
	s.Holder = ""
	return s
}

func (m *migratablePool) hasEnded() bool { return isClosed(m.done) }

// Wait returns when the pool serves, or is known to be another gateway's.
func (m *migratablePool) Wait(ctx context.Context) error {
	for ctx.Err() == nil {
		s := Status{Status: m.Present().Status()}
		if s.Serving() || s.Standby && !s.Ended() {
			return nil
		}
		if m.hasEnded() {
			return m.cause
		}
		pause(ctx)
	}
	return ctx.Err()
}

// takeIfFree has a gateway that stands by take a pool that nobody holds, as a client's request would.
func (m *migratablePool) takeIfFree() {
	t := m.turn.Load()
	s := Status{Status: t.pool.Status()}
	if !s.Standby || s.Holder != "" || s.Ended() {
		return
	}
	first := t.taking.CompareAndSwap(false, true)
	if first {
		m.Submit(&rmr.Request{Op: rmr.OpRead, Data: make([]byte, s.BlockSize), Done: func(error, *sched.Batch) {}}, nil)
	}
}

func (m *migratablePool) Ended(ctx context.Context) error {
	select {
	case <-m.done:
		return m.cause
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *migratablePool) Close() error {
	m.stop()
	<-m.done
	return m.closeErr
}
