package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// volume is one pool's life in a gateway, in three steps. check looks at this
// host and disturbs nobody. open starts to assemble the pool, and takes commands.
// run offers the pool to clients once it serves, and at the end drains them
// before it lets go of the members.
type volume struct {
	config   PoolConfig
	log      zerolog.Logger
	patience time.Duration // for requests in flight at a stop
	resend   time.Duration // the kernel's time-out, which a slow pool must not always exceed
	front    *front
	shelf    *shelf.Shelf   // or nil
	stats    *storage.Stats // nil without metrics
	course   course
	clients  clientWatch
	blockage blockage
	// earlierEnd, if set, keeps the volume from being checked, opened or run.
	earlierEnd *earlierEnd
	holdings   Holdings // the predecessor's, in a rehearsal

	// Set by check.
	rivals []control.Socket // other gateways on this host for a pool of this name
	orphan *device.Device   // what an earlier gateway left attached
	// attachment is the number of the device that this gateway serves or stands in for, or 0.
	attachment uint64
	standsIn   bool

	// Set by open, before opened.
	client    *Client
	pool      servedPool
	migration *migratablePool // pool, if it is one
	adapter   *storage.Adapter
	snapshots *snapshotExports
	devices   *snapshotDevices
	limits    *limitKeeper
	control   *control.Server
	opened    atomic.Bool

	// Set by run.
	offering sync.Mutex // held while the export and the device are made or resized
	export   *nbd.Export
	kernel   atomic.Pointer[attached]
	resuming atomic.Bool // from check until the attempt to resume the orphan is over
	offered  atomic.Bool // clients can connect
	stopping atomic.Bool
	released atomic.Bool // it has ended for a reason that is not final

	suspended []shelf.Conn // by drain, until the last flush
}

// waitingPatience is how long a stop gives a pool that waits for members.
const waitingPatience = 500 * time.Millisecond

// existencePatience is how long a command waits for a member before it asks whether the pool exists.
const existencePatience = 200 * time.Millisecond

func newVolume(c Config, p PoolConfig) *volume {
	v := &volume{
		config:   p,
		shelf:    c.Shelf,
		log:      c.Log.With().Str("pool", p.Name).Logger(),
		patience: drainPatience(c.IOTimeout),
		resend:   max(c.IOTimeout, minResend),
		course:   newCourse(),
		holdings: c.holdings,
	}
	if c.Metrics != (metrics.Addr{}) {
		v.stats = storage.NewStats()
	}
	return v
}

// drainPatience leaves the time to drop a silent member.
func drainPatience(ioTimeout time.Duration) time.Duration {
	return cmp.Or(ioTimeout, 5*time.Second) + 5*time.Second
}

func (v *volume) present() bool { return v.opened.Load() && !v.released.Load() }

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

func (v *volume) check(ctx context.Context) (err error) {
	v.rivals, err = sockets(v.config.Name)
	if err != nil {
		return err
	}
	v.rivals = slices.DeleteFunc(v.rivals, v.holdings.hasSocket)
	if err := v.front.check(len(v.rivals) > 0); err != nil {
		return err
	}
	if err := v.config.SocketGroup.Check(); err != nil {
		return err
	}
	return v.checkDevice(ctx)
}

func (v *volume) open(client *Client) (err error) {
	c := rmr.PoolConfig{
		Name: v.config.Name, Members: v.config.Members, Takeover: v.config.Takeover, WaitTimeout: v.config.WaitTimeout,
		KeepSlowMembers: v.config.KeepSlowMembers, Standby: v.config.standsBy(), Attachment: v.attachment,
		Assignee: v.config.Assignee, Evict: v.config.Evict, ID: v.config.ID,
	}
	listChanged := make(chan struct{}, 1)
	c.OnSnapshots = func() { signal(listChanged) }
	v.limits = newLimitKeeper(v)
	c.OnLimits = v.limits.notify
	c.OnChange = v.blockage.follow
	if v.orphan != nil {
		c.ID = v.orphan.PoolID
	}
	c.Resumed = v.orphan != nil || v.standsIn
	if _, err := control.MakeRunDir(); err != nil {
		return err
	}
	relayed := new(relayedCommands)
	c.OnRelay = relayed.answer
	if err := v.openPool(client, c); err != nil {
		return err
	}
	v.client = client
	v.adapter = storage.NewAdapter(v.pool, client.Endpoint, v.stats)
	v.snapshots = newSnapshotExports(v, listChanged)
	v.devices = newSnapshotDevices(v)
	v.opened.Store(true)
	mux := v.handlers()
	relayed.serve(v, mux)
	v.control, err = control.Listen(socketPrefix+v.config.Name, mux)
	return err
}

// run returns nil after a stop or a detach.
func (v *volume) run(ctx context.Context, usable func()) error {
	serving, end := context.WithCancel(ctx)
	defer end()
	idle := make(chan struct{}, 1)
	go func() {
		_ = v.pool.Ended(serving)
		end()
	}()
	go v.flushWhenIdle(serving, idle)
	if v.devices.resumes {
		v.devices.resumeAll(serving)
	}
	go v.expireInherited(serving)

	err := v.serve(serving, idle, usable)
	if ctx.Err() != nil {
		err = nil
	}
	v.stopping.Store(true)
	v.drain()
	v.devices.drain()
	closeErr := v.pool.Close()
	cause := v.pool.Ended(context.Background())
	v.course.closeErr = closeErr
	v.passOn(closeErr, cause)
	switch {
	case Final(cause):
		v.failDevice()
		err = v.advise(cause)
	case !errors.Is(cause, rmr.ErrClosed):
		err = cause
	case closeErr != nil:
		v.log.Warn().Err(closeErr).Msg("stopped without a last flush")
	}
	if err != nil {
		v.log.Error().Err(err).Msg("no longer serving")
	} else {
		v.log.Info().Msg("stopped")
	}
	// A pool that is fenced or has failed stays in view while the process lives.
	if Final(err) {
		v.stopping.Store(false)
	} else {
		v.released.Store(true)
		v.control.Close()
	}
	return v.wrap(err)
}

// advise names the way past another gateway, after the safe one that rmr gives.
// A command that only holds the pool has no such way.
func (v *volume) advise(err error) error {
	if v.config.holdsOnly() || !errors.Is(err, rmr.ErrHeld) {
		return err
	}
	return fmt.Errorf("%w; only if it cannot be stopped, give --takeover, which fails the I/O of its clients", err)
}

// serve returns when ctx ends, or when nothing is left to serve.
func (v *volume) serve(ctx context.Context, idle chan<- struct{}, usable func()) error {
	// A device's time-out suits the limits only once they are known.
	restoreLimits := v.pool.Present().WaiveLimits()
	if v.orphan != nil {
		// The device cannot wait for the members: its grace period is running.
		err := v.offer(v.orphan.PoolID, v.orphan.Size, v.orphan.BlockSize, idle)
		v.resuming.Store(false)
		if err != nil {
			return err
		}
		if !v.config.standsBy() {
			usable()
		}
		var stop context.CancelFunc
		ctx, stop = v.untilDetached(ctx)
		defer stop()
		if err := v.awaitOrphansPool(ctx); err != nil {
			return err
		}
	}
	if v.config.holdsOnly() {
		if err := v.checkExists(ctx); err != nil {
			return err
		}
	}
	if err := v.pool.Wait(ctx); err != nil {
		return nil //nolint:nilerr // run asks the pool why it ended.
	}
	s := v.pool.Status()
	if v.orphan == nil {
		if err := v.offer(s.ID, s.Size, s.BlockSize, idle); err != nil {
			return err
		}
		var stop context.CancelFunc
		ctx, stop = v.untilDetached(ctx)
		defer stop()
	}
	v.limits.start(ctx)
	restoreLimits()
	if err := v.fit(ctx); err != nil && ctx.Err() == nil {
		v.log.Error().Err(err).Msg("clients do not see the pool's full size; run grow again")
	}
	v.startSnapshotExports(ctx)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Exports may be missing, so inherited connections are left for the next gateway.
	}
	v.resume(s.ID)
	if v.migration != nil && v.config.Device != "" {
		v.recordTimeline(ctx)
	}
	displace := v.displaces(ctx, s.ID)
	if err := v.front.listen(ctx, displace, v.config.SocketGroup); err != nil {
		return err
	}
	for _, a := range v.front.bound() {
		v.log.Info().Stringer("address", a).Str("uri", a.URI(v.config.Name)).Bool("read_only", v.config.ReadOnly).Msg("serving NBD")
	}
	v.offered.Store(true)
	usable()
	<-ctx.Done()
	return nil
}

// checkExists keeps a command from waiting for a pool that the members do not have.
// A gateway that serves does wait, since their disks may yet appear.
func (v *volume) checkExists(ctx context.Context) error {
	soon, cancel := context.WithTimeout(ctx, existencePatience)
	defer cancel()
	_ = v.pool.Wait(soon)
	if v.pool.Status().Size > 0 {
		return nil
	}
	_, err := v.client.Survey(ctx, v.config.Name, v.config.Members)
	if errors.Is(err, rmr.ErrNoPool) {
		return err
	}
	return nil
}

// offer makes the export and, if one is wanted, the device.
func (v *volume) offer(id rmr.ID, size int64, blockSize int, idle chan<- struct{}) (err error) {
	c := exportConfig(v.config.Name, size, blockSize)
	c.ReadOnly = v.config.ReadOnly
	if !c.ReadOnly {
		c.OnIdle = func() { signal(idle) }
	}
	v.offering.Lock()
	defer v.offering.Unlock()
	v.export, err = nbd.AddExport(v.front.server, c, v.adapter)
	if err != nil {
		return err
	}
	v.clients.export.Store(v.export)
	v.blockage.add(v.export)
	if v.config.Device == "" {
		return nil
	}
	return v.attach(id)
}

func exportConfig(name string, size int64, blockSize int) nbd.ExportConfig {
	c := nbd.ExportConfig{Name: name, Size: size, BlockSize: blockSize}
	if blockSize == 512 {
		c.Alignment = 1 // Lets tools copy an image of any length. A larger block must be announced.
	}
	return c
}

// signal leaves a token in a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// flushWhenIdle flushes after the last client has gone. Otherwise a power cut
// on the members would fail the pool for writes that nobody counts on.
func (v *volume) flushWhenIdle(ctx context.Context, idle <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-idle:
			if v.pool.Status().Standby {
				continue // It has written nothing since a hand-over, and a flush would fetch the pool back.
			}
			if err := v.pool.Present().Flush(); err != nil && ctx.Err() == nil && !errors.Is(err, rmr.ErrClosed) {
				v.log.Warn().Err(err).Msg("cannot flush after the last client left")
			}
		}
	}
}

// fit passes the pool's size on to the export and the device.
func (v *volume) fit(ctx context.Context) error {
	if err := v.growExport(); err != nil {
		return err
	}
	k := v.kernel.Load()
	if k == nil {
		return nil
	}
	// The driver holds up the host's other devices until this one's requests are answered.
	restoreLimits := v.pool.Present().WaiveLimits()
	defer restoreLimits()
	return k.Resize(ctx)
}

func (v *volume) growExport() error {
	v.offering.Lock()
	defer v.offering.Unlock()
	if v.export == nil {
		return nil
	}
	return v.export.Grow(v.pool.Status().Size)
}

// displaces reports whether the rivals have just lost this very pool to us, so
// that their sockets are ours. One that does not answer is taken to be frozen.
func (v *volume) displaces(ctx context.Context, id rmr.ID) bool {
	if len(v.rivals) == 0 || v.config.Migratable { // A migratable gateway fences none that is alive.
		return false
	}
	if err := v.front.check(false); err == nil {
		return false // The addresses are free.
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, s := range v.rivals {
		r, err := ask(ctx, s)
		if err == nil && r.Status.ID != id {
			return false
		}
	}
	return true
}

// drain answers what clients have sent, for as long as the pool can.
func (v *volume) drain() {
	v.front.leave()
	v.pool.Present().WaiveLimits()
	if v.export == nil {
		return
	}
	v.clients.leaving.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), v.patience)
	defer cancel()
	go func() {
		v.awaitStall(ctx)
		cancel()
	}()
	v.suspend(ctx)
	var snapshots sync.WaitGroup
	snapshots.Go(func() { v.snapshots.drain(ctx) })
	defer snapshots.Wait()
	if err := v.export.Remove(ctx); err != nil {
		v.log.Warn().Err(err).Msg("stopped with requests unanswered; the clients must send them again")
	}
}

// awaitStall returns once the pool has waited for members for waitingPatience, or ctx ends.
func (v *volume) awaitStall(ctx context.Context) {
	lastServed := time.Now()
	for ctx.Err() == nil && time.Since(lastServed) < waitingPatience {
		if v.pool.Status().State != rmr.Waiting {
			lastServed = time.Now()
		}
		pause(ctx)
	}
}
