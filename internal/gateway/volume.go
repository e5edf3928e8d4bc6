package gateway

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// volume is one pool's life in a gateway, in three steps. check looks at this
// host and disturbs nobody. open starts to assemble the pool, and takes commands.
// run offers the pool to clients once it serves, and at the end drains them
// before it lets go of the members.
type volume struct {
	config    PoolConfig
	log       zerolog.Logger
	patience  time.Duration  // for requests in flight at a stop
	stats     *storage.Stats // nil without metrics
	lifecycle *lifecycle
	// earlierEnd, if set, keeps the volume from being checked, opened or run.
	earlierEnd *earlierEnd

	// How clients reach the pool.
	front    *front
	rivals   rivals // set by check
	export   liveExport
	device   ownDevice
	conns    restartConns
	blockage blockage

	// Set by open, before lifecycle.opened.
	client          *Client
	pool            servedPool
	migration       *migratablePool // pool, if it is one
	snapshots       *snapshotExports
	snapshotDevices *snapshotDevices
	limits          *limitKeeper

	control *control.Server // set at the end of open
}

func newVolume(c Config, p PoolConfig) *volume {
	log := c.Log.With().Str("pool", p.Name).Logger()
	v := &volume{
		config:    p,
		log:       log,
		patience:  drainPatience(c.IOTimeout),
		lifecycle: newLifecycle(),
		export:    liveExport{idle: make(chan struct{}, 1)},
		device:    ownDevice{config: p, resend: max(c.IOTimeout, minResend), log: log},
		conns:     restartConns{pool: p.Name, migratable: p.Migratable, shelf: c.Shelf, log: log},
	}
	if c.Metrics != (metrics.Addr{}) {
		v.stats = storage.NewStats()
	}
	return v
}

// wrap names the pool, unless rmr has done so.
func (v *volume) wrap(err error) error {
	if err == nil {
		return nil
	}
	if strings.HasPrefix(err.Error(), "pool "+v.config.Name) {
		return err
	}
	return fmt.Errorf("pool %s: %w", v.config.Name, err)
}

func (v *volume) check(ctx context.Context, c Config) (err error) {
	v.rivals, err = findRivals(v.config.Name, c.holdings)
	if err != nil {
		return err
	}
	if err := v.front.check(len(v.rivals) > 0); err != nil {
		return err
	}
	if err := v.config.SocketGroup.Check(); err != nil {
		return err
	}
	claim, err := claimDevice(ctx, c, v.config)
	if err != nil {
		return err
	}
	v.device.claim(claim)
	return nil
}

func (v *volume) open(client *Client) (err error) {
	c := rmr.PoolConfig{
		Name: v.config.Name, Members: v.config.Members, Takeover: v.config.Takeover, WaitTimeout: v.config.WaitTimeout,
		KeepSlowMembers: v.config.KeepSlowMembers, Standby: v.config.standsBy(), Attachment: v.device.attachment,
		Assignee: v.config.Assignee, Evict: v.config.Evict, ID: v.config.ID,
	}
	listChanged := make(chan struct{}, 1)
	c.OnSnapshots = func() { signal(listChanged) }
	v.limits = newLimitKeeper(v)
	c.OnLimits = v.limits.notify
	c.OnChange = v.blockage.follow
	if v.device.orphan != nil {
		c.ID = v.device.orphan.PoolID
	}
	c.Resumed = v.device.isResumed()
	if _, err := control.MakeRunDir(); err != nil {
		return err
	}
	relayed := new(relayedCommands)
	c.OnRelay = relayed.answer
	if err := v.openPool(client, c); err != nil {
		return err
	}
	v.client = client
	v.export.adapter = storage.NewAdapter(v.pool, client.Endpoint, v.stats)
	v.snapshots = newSnapshotExports(v, listChanged)
	v.snapshotDevices = newSnapshotDevices(v)
	v.lifecycle.opened.Store(true)
	mux := v.handlers()
	relayed.serve(v, mux)
	v.control, err = control.Listen(socketPrefix+v.config.Name, mux)
	return err
}

func (v *volume) exports() exports {
	return exports{front: v.front, live: v.export.get(), snapshots: v.snapshots}
}
