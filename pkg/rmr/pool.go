package rmr

import (
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// PoolConfig says which pool to open, and how.
type PoolConfig struct {
	Name string
	// Members holds the paths of some members, in any order. The rest are found
	// through them.
	Members [][]rtrs.Addr
	// ID, if not zero, is the identity that the pool must have.
	ID ID
	// Takeover fences a gateway that is serving the pool.
	Takeover bool
	// Resumed says that a client is still attached from an earlier gateway on
	// this host, and so may have writes that were not flushed.
	Resumed bool
	// WaitTimeout is how long too few members may be up before requests fail
	// with ErrUnavailable. With 0 they wait for ever.
	WaitTimeout time.Duration
	// KeepSlowMembers keeps a member that drags the pool down from being set aside.
	// It is still named, and reads still avoid it.
	KeepSlowMembers bool
	// OnChange is called after each change of the pool's or a member's state, in
	// order, on a goroutine of its own. It must not call Close.
	OnChange func(Status)
}

// Pool is an open pool. Its methods are safe for concurrent use.
type Pool struct {
	name    string
	client  *Client
	control *control.Controller
	data    *datapath.Path
}

// Open returns at once, and assembles the pool in the background. Requests wait for that.
func (c *Client) Open(cfg PoolConfig) (*Pool, error) {
	where := c.surveyOf(cfg.Name, cfg.Members)
	where.ID = wire.ID(cfg.ID)
	s, err := survey.Open(where)
	if err != nil {
		return nil, err
	}
	open := c.open.Add(1)
	if open > int64(c.cfg.Pools) {
		c.open.Add(-1)
		s.Close()
		return nil, s.Errorf("the client was made for %d pools at a time", c.cfg.Pools)
	}
	how := control.Config{
		Log: c.cfg.Log, Host: c.cfg.Name, QueueDepth: c.cfg.QueueDepth,
		Takeover: cfg.Takeover, Resumed: cfg.Resumed, WaitTimeout: cfg.WaitTimeout, KeepSlowMembers: cfg.KeepSlowMembers,
	}
	if cfg.OnChange != nil {
		how.OnChange = func(p *survey.Picture) { cfg.OnChange(newStatus(cfg.Name, p)) }
	}
	controller := control.Start(s, how)
	return &Pool{name: cfg.Name, client: c, control: controller, data: controller.Data}, nil
}

// Wait returns when the pool serves, or why it never will.
func (p *Pool) Wait(ctx context.Context) error {
	_, err := p.control.Wait(ctx)
	return err
}

// Ended waits until the pool has ended for good, and returns why, or ctx's error.
func (p *Pool) Ended(ctx context.Context) error { return p.control.Ended(ctx) }

// Close finishes the requests that it can, flushes, and lets go of the members.
// It returns an error if acknowledged writes are left unflushed.
func (p *Pool) Close() error {
	first, err := p.control.Close()
	if first {
		p.client.open.Add(-1)
	}
	return err
}

func (p *Pool) errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", p.name, fmt.Errorf(format, args...))
}
