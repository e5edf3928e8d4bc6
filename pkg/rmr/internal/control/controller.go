package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The errors with which the controller fails requests.
var (
	ErrClosed      = errors.New("closed")
	ErrUnavailable = errors.New("too few members are up")
)

// Config says how to hold a pool. rmr.PoolConfig describes the fields.
type Config struct {
	Log                 zerolog.Logger
	Host                string
	QueueDepth, Share   int
	Takeover, Resumed   bool
	Standby, Migratable bool
	Attachment          uint64
	Timeline            uint64
	HasClients          func() bool // or nil
	Assignee, Evict     string
	WaitTimeout         time.Duration
	KeepSlowMembers     bool
	OnChange            func(*survey.Picture)
	CanAlso             wire.Features // beyond wire.GatewayFeatures
	// OnLimits is given the limits of each committed view, and none at the end. It runs under the lock.
	OnLimits func(wire.Limits)
}

// Controller holds one pool. Its methods, and those of its commands, are safe for concurrent use.
type Controller struct {
	Data     *datapath.Path
	Members  *Members
	Settings *Settings
	Paths    *Paths
	Recovery *Recovery
	Upgrade  *Upgrade
	Layout   *Layout
	HandOver *HandOver

	pool      *state
	watch     *watcher
	judge     *slowJudge
	views     *committer
	assembler *assembler
	tasks     []func() // that Start starts

	closed   bool
	closeErr error
}

// New takes over a survey.
func New(s *survey.Survey, cfg Config) *Controller {
	data := datapath.New(datapath.Config{
		Pool: s.Name, Runtime: s.Tasks.Runtime, Depth: cfg.QueueDepth, Share: cfg.Share, Clock: *s.Clock, Unflushed: cfg.Resumed,
	})
	pool := &state{Survey: s, cfg: cfg, log: cfg.Log.With().Str("pool", s.Name).Logger(), data: data}
	pool.outage = outage{since: pool.now(), reason: "asking the members"}

	watch := &watcher{state: pool}
	views := &committer{state: pool, watch: watch, news: &announcer{state: pool, watch: watch}}
	judge := &slowJudge{state: pool}
	keeper := &asideKeeper{state: pool, judge: judge, views: views}
	joins := &recruiter{state: pool, watch: watch, views: views, witness: &witnessKeeper{pool, watch}}
	assembler := &assembler{state: pool, watch: watch, views: views, joins: joins, standby: &standbyTimer{state: pool}, timeline: cfg.Timeline}
	patrol := &patrol{state: pool}
	commands := commands{pool, views}
	c := &Controller{
		Data: data, Members: &Members{commands: commands, patrol: patrol}, Settings: &Settings{commands}, Paths: &Paths{commands},
		Recovery: &Recovery{pool, assembler}, Upgrade: &Upgrade{commands}, HandOver: &HandOver{commands},
		pool: pool, watch: watch, judge: judge, views: views, assembler: assembler,
	}
	c.Layout = &Layout{commands, c.Settings, c.panicked}
	c.tasks = []func(){c.steer, c.listen, c.keepTime, joins.run, patrol.run}
	if !cfg.KeepSlowMembers {
		c.tasks = append(c.tasks, keeper.run)
	}
	s.Tasks.OnPanic = c.panicked
	return c
}

// Start assembles the pool in the background.
func (c *Controller) Start() {
	group := c.pool.Tasks
	group.Lock()
	defer group.Unlock()
	for _, task := range c.tasks {
		group.Go(task)
	}
}

// panicked ends this pool, and leaves the gateway's others alone.
func (c *Controller) panicked(f *invariant.Failure) {
	c.pool.log.Error().Str("stack", f.Stack).Msg(f.Error())
	defer invariant.Catch(c.pool.Tasks.Runtime, func(again *invariant.Failure) {
		c.pool.log.Error().Str("stack", again.Stack).Msg(again.Error()) // the state is too broken to describe
	})
	c.views.end(c.pool.Errorf("%w", f))
}

// steer makes the changes of view that nobody has to ask for. Others get the turn only
// when it has nothing to do.
func (c *Controller) steer() {
	p := c.pool
	for {
		p.Tasks.Until(func() bool { return p.Tasks.Stopped() || !c.views.taken && !p.steady() })
		if p.Tasks.Stopped() {
			return
		}
		c.views.taken = true
		switch {
		case !p.serving:
			c.expire()
			c.assembler.try()
		case c.watch.rival:
			c.views.stopServing("another gateway is trying to take over")
		case p.suspects != 0:
			c.dropSuspects()
		default:
			c.commitUpkeep()
		}
		c.views.endTurn()
	}
}

func (c *Controller) dropSuspects() {
	p := c.pool
	next, err := plan.Drop(p.view, p.suspects)
	if err != nil {
		c.views.stopServing(fmt.Sprintf("%s; without it %v", p.whyOut(p.suspects.First()), err))
		return
	}
	c.views.commit(next)
}

func (c *Controller) commitUpkeep() {
	p := c.pool
	asked := p.edits
	next, _ := p.upkeep()
	committed := c.views.commit(next)
	if committed && p.edits == asked {
		p.edits = edits{}
	}
}

// listen wakes the other tasks whenever the data path has news.
func (c *Controller) listen() {
	tasks := c.pool.Tasks
	for !tasks.Stopped() {
		tasks.Unlocked(c.Data.AwaitNews)
		c.watch.takeNews()
		tasks.Broadcast()
	}
}

func (c *Controller) keepTime() {
	c.pool.Tasks.Every(c.pool.Clock.Period, func() {
		c.watch.tick()
		c.judge.tick()
		c.assembler.tick()
		c.expire()
	})
}

// expire fails the requests once the pool has waited for too long.
func (c *Controller) expire() {
	p := c.pool
	limit := p.cfg.WaitTimeout
	if !p.serving && limit > 0 && p.now().Sub(p.outage.since) >= limit {
		c.Data.Expire(p.Errorf("%w: %s", ErrUnavailable, p.whyWaiting()))
	}
}

// Wait returns the view once the pool serves, or why it never will.
func (c *Controller) Wait(ctx context.Context) (v wire.View, err error) {
	p := c.pool
	err = p.Tasks.Do(func() error {
		err := p.await(ctx, p.steady)
		v = p.view
		return err
	})
	return v, err
}

// Ended waits until the pool has ended for good, and returns why, or ctx's error.
func (c *Controller) Ended(ctx context.Context) error {
	p := c.pool
	return p.Tasks.Do(func() error { return p.await(ctx, func() bool { return false }) })
}

// Picture draws the pool as it is now.
func (c *Controller) Picture() (picture *survey.Picture) {
	err := c.pool.Tasks.Do(func() error {
		picture = c.watch.picture()
		return nil
	})
	if err != nil {
		return &survey.Picture{Ended: err}
	}
	return picture
}
