package rmr

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/internal/plural"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/limit"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapshot"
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
	// Attachment, if not 0, is a random number that names the client for as long as it stays attached. A
	// client is resumed only if the pool's last gateway had the same. Without one, the host's name decides.
	Attachment uint64
	// Assignee, if set, makes the pool end with ErrNotAssigned unless [Pool.Assign] has recorded that name.
	// Once an assignee has served a pool, a gateway without one ends with ErrHeld until that host is
	// unassigned, even while its gateway is away. Takeover overrides that, and ends all other assignments.
	Assignee string
	// Evict takes the pool from that one assignee, whether its gateway is alive or not, and fences it.
	Evict string
	// Standby has the pool wait while another gateway holds it. It takes the pool when that one lets go, or when
	// enough members have not heard from it for the I/O time-out.
	Standby bool
	// Migratable makes it a standby that asks for the pool at its first request, and ends with ErrHeld if the
	// holder is not migratable. It ends with ErrHandedOver when another has asked it; open it again then.
	// OnHandOver is called just before that. Requests that are submitted after its return may fail.
	Migratable bool
	OnHandOver func()
	// HasClients is for clients that stay connected from one opening of a pool to the next, and reports
	// whether there are any now. It must neither block nor use the pool. Timeline is that of the last
	// opening's [Succession]. If the pool is recovered under such clients, it ends with ErrDataLost
	// before it runs a request.
	HasClients func() bool
	Timeline   uint64
	// WaitTimeout is how long too few members may be up before requests fail
	// with ErrUnavailable. With 0 they wait for ever.
	WaitTimeout time.Duration
	// KeepSlowMembers keeps a member that drags the pool down from being set aside.
	// It is still named, and reads still avoid it.
	KeepSlowMembers bool
	// OnChange is called after each change of the pool's or a member's state, in
	// order, on a goroutine of its own. It must not call Close.
	OnChange func(Status)
	// OnSnapshots is called after a snapshot has been taken, deleted or dropped, on a
	// goroutine of its own. It must not call Close.
	OnSnapshots func()
	// OnLimits is called when [Pool.Limits] has changed. It must neither block nor use the pool.
	OnLimits func()
	// OnRelay answers the commands that other clients send with [Relay.Send] while this
	// one holds the pool. It may block, for less than a minute, and has at most 16 at a
	// time. It may call the pool's Close: its answer is delivered all the same. Only the
	// text of its error reaches the sender.
	OnRelay func(command []byte) (answer []byte, err error)
}

// Pool is an open pool. Its methods are safe for concurrent use.
type Pool struct {
	name    string
	client  *Client
	seat    seat
	control *control.Controller
	data    *datapath.Path
	// snapshots lies between all clients' requests and data.
	snapshots *snapshot.Layer
	// limiter lies above snapshots.
	limiter   *limit.Limiter
	stopRelay func()
	leaveSeat sync.Once
	migration *migration // nil unless it is migratable
}

// Open returns at once, and assembles the pool in the background. Requests wait for that.
func (c *Client) Open(cfg PoolConfig) (*Pool, error) { return c.openWith(cfg, "") }

// openWith is Open for a gateway that has one more feature.
func (c *Client) openWith(cfg PoolConfig, feature wire.Features) (*Pool, error) {
	if err := c.needFullKey(cfg.Name, "serve or change"); err != nil {
		return nil, err
	}
	if cfg.Takeover && (cfg.Standby || cfg.Migratable) {
		return nil, fmt.Errorf("pool %s: a gateway that takes over cannot also stand by or be migratable", wire.Printable(cfg.Name))
	}
	if err := cfg.checkAssignee(); err != nil {
		return nil, fmt.Errorf("pool %s: %w", wire.Printable(cfg.Name), err)
	}
	seat, found := c.seats.take()
	if !found {
		return nil, fmt.Errorf("pool %s: the client was made for %s at a time", cfg.Name, plural.Count(c.cfg.Pools, "pool", "pools"))
	}
	where := c.surveyOf(cfg.Name, cfg.Members)
	where.Dialer = seat.dialer
	where.ID = wire.ID(cfg.ID)
	s, err := survey.Open(where)
	if err != nil {
		c.seats.give(seat)
		return nil, err
	}
	how := control.Config{
		Log: c.cfg.Log, Host: c.cfg.Name, QueueDepth: c.cfg.QueueDepth, CanAlso: feature,
		Takeover: cfg.Takeover, Resumed: cfg.Resumed, WaitTimeout: cfg.WaitTimeout, KeepSlowMembers: cfg.KeepSlowMembers,
		Standby: cfg.Standby, Migratable: cfg.Migratable, Attachment: cfg.Attachment, Assignee: cfg.Assignee, Evict: cfg.Evict,
		HasClients: cfg.HasClients, Timeline: cfg.Timeline,
	}
	how.Share = seat.share
	p := &Pool{name: cfg.Name, client: c, seat: seat}
	if cfg.OnChange != nil {
		how.OnChange = func(picture *survey.Picture) { cfg.OnChange(p.statusOf(picture)) }
	}
	how.OnLimits = p.followLimits(cfg.OnLimits)
	p.control = control.New(s, how)
	p.data = p.control.Data
	p.snapshots = snapshot.Start(snapshot.Config{
		Name: cfg.Name, Runtime: c.rt, Log: c.cfg.Log, Data: p.data, Pool: p.control.Layout, OnChange: cfg.OnSnapshots,
	})
	p.limiter = limit.New(c.rt, p.snapshots)
	if cfg.Migratable {
		p.migration = &migration{pool: p, where: where, onHandOver: cfg.OnHandOver}
	}
	p.stopRelay = c.relays.Receive(s, p.relayHandler(cfg.OnRelay))
	p.control.Start()
	return p, nil
}

// Wait returns when the pool serves, or why it never will.
func (p *Pool) Wait(ctx context.Context) error {
	if _, err := p.control.Wait(ctx); err != nil {
		return err
	}
	return p.snapshots.Wait(ctx)
}

// Size is the pool's size in bytes, and 0 until a member has answered.
func (p *Pool) Size() int64 { return p.control.Picture().View.PoolSize() }

// Ended waits until the pool has ended for good, and returns why, or ctx's error.
func (p *Pool) Ended(ctx context.Context) error { return p.control.Ended(ctx) }

// Close finishes the requests that it can, flushes, and lets go of the members.
// It returns an error if acknowledged writes are left unflushed.
func (p *Pool) Close() error {
	p.stopRelay()
	p.limiter.Close()
	p.snapshots.Drain(p.errorf("%w", ErrClosed), link.MaxExtensions*p.client.cfg.IOTimeout)
	err := p.control.Close()
	p.snapshots.Close()
	// A hand-over closes the pool too. Whichever call returns first, the pool can be opened again.
	p.leaveSeat.Do(func() { p.client.seats.give(p.seat) })
	return err
}

func (p *Pool) errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", p.name, fmt.Errorf(format, args...))
}
