package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/internal/metrics"
)

// Gateway is a set of pools that share their sessions to the storage nodes.
// Each pool starts, waits and ends by itself, as a volume that is planned,
// opened and launched. A volume that has ended stays listed until it is removed,
// or another of its name takes its place.
type Gateway struct {
	config  Config
	client  *Client
	metrics *metrics.Server

	changing sync.Mutex // held while volumes are planned, opened or discarded
	mu       sync.Mutex // guards volumes, and is never held for long
	volumes  []*volume
	running  sync.WaitGroup
	tenants  map[listen.Addr]string // as in [shelf.Notes]; guarded by changing

	life            context.Context // ends when the gateway stops
	stop            context.CancelFunc
	usable          chan struct{}
	markUsable      func()
	startFailed     chan struct{}
	markStartFailed func()
	done            chan struct{}
	err             error // set before done
}

// Start checks what can be checked without the members, and then serves in the
// background until ctx ends or [Gateway.Close] is called. Unless it is
// [Config.Dynamic], it also stops when no pool is left.
func Start(ctx context.Context, c Config) (*Gateway, error) {
	g := &Gateway{config: c, usable: make(chan struct{}), startFailed: make(chan struct{}), done: make(chan struct{})}
	g.markUsable = sync.OnceFunc(func() { close(g.usable) })
	g.markStartFailed = sync.OnceFunc(func() { close(g.startFailed) })
	if err := g.prepare(ctx); err != nil {
		g.release()
		return nil, err
	}
	g.life, g.stop = context.WithCancel(ctx)
	if len(c.Pools) == 0 {
		g.markUsable()
	}
	live := g.live()
	if len(c.Pools) > 0 && len(live) == 0 {
		g.markStartFailed()
	}
	for _, v := range live {
		g.launch(v)
	}
	go g.run()
	return g, nil
}

// prepare plans all pools before it opens any, so that a mistake in one pool's settings fences no gateway.
func (g *Gateway) prepare(ctx context.Context) (err error) {
	c := g.config
	notes := c.Shelf.Notes()
	closeUnwanted(c)
	if err := g.planAll(ctx, notes.Ended); err != nil {
		return err
	}
	g.tenants = map[listen.Addr]string{}
	maps.Copy(g.tenants, notes.Tenants)
	g.client, err = NewClient(c.ClientConfig, c.capacity())
	if err != nil {
		return err
	}
	if c.Metrics != (metrics.Addr{}) {
		g.metrics, err = metrics.Serve(metrics.Config{Addr: c.Metrics, Log: c.Log, Collect: g.collect, Health: g.health})
		if err != nil {
			return err
		}
	}
	for _, v := range g.volumes {
		g.noteTenant(v)
		if v.earlierEnd != nil {
			err = v.openEnded()
		} else {
			err = v.open(g.client)
		}
		if err != nil {
			return v.wrap(err)
		}
	}
	return nil
}

// planAll lists a volume for each pool of the config. Those of ended are not to be served.
func (g *Gateway) planAll(ctx context.Context, ended []shelf.Ended) error {
	if err := CheckPools(g.config.Pools); err != nil {
		return err
	}
	for _, p := range g.config.Pools {
		var v *volume
		var err error
		if end := findEarlierEnd(ended, p.Name); end != nil {
			v, err = g.planEnded(p, end)
		} else {
			v, err = g.plan(ctx, p)
		}
		if err != nil {
			return err
		}
		g.volumes = append(g.volumes, v)
	}
	return nil
}

// plan returns a volume that has passed its checks. It disturbs nobody.
func (g *Gateway) plan(ctx context.Context, p PoolConfig) (_ *volume, err error) {
	v := newVolume(g.config, p)
	v.front, err = g.frontFor(p.Listen)
	if err != nil {
		return nil, v.wrap(err)
	}
	if err := v.check(ctx, g.config); err != nil {
		return nil, v.wrap(err)
	}
	return v, nil
}

// frontFor returns the front of a listed pool with the same addresses, or else a new one.
func (g *Gateway) frontFor(addrs []listen.Addr) (*front, error) {
	for _, v := range g.list() {
		if slices.Equal(v.config.Listen, addrs) {
			return v.front, nil
		}
	}
	return newFront(g.config, addrs)
}

// launch runs a volume that is open.
func (g *Gateway) launch(v *volume) {
	ctx, stop := context.WithCancel(g.life)
	v.lifecycle.stop = stop
	v.front.enter()
	usable := sync.OnceFunc(func() {
		close(v.lifecycle.usable)
		g.markUsable()
	})
	g.running.Go(func() {
		defer stop()
		v.lifecycle.err = v.run(ctx, usable)
		close(v.lifecycle.ended)
		if v.lifecycle.hasFailed() && len(g.live()) == 0 && !isClosed(g.usable) {
			g.markStartFailed()
		}
	})
}

func (g *Gateway) run() {
	if g.config.Dynamic {
		<-g.life.Done()
		g.awaitChange()
	}
	g.running.Wait()
	g.stop()
	g.changing.Lock()
	defer g.changing.Unlock()
	g.release()
	for _, v := range g.list() {
		g.err = errors.Join(g.err, v.lifecycle.err)
	}
	g.leaveNotes()
	close(g.done)
}

// awaitChange lets a change finish that began before the stop. Later ones launch nothing.
func (g *Gateway) awaitChange() {
	g.changing.Lock()
	defer g.changing.Unlock()
}

func (g *Gateway) release() {
	if g.metrics != nil {
		g.metrics.Close()
	}
	all := g.list()
	for _, v := range all {
		v.closePool()
		v.front.shutDown()
	}
	if g.client != nil {
		g.client.Close()
	}
	// Whoever waits for a gateway to go watches these.
	for _, v := range all {
		v.closeControl()
	}
}

func (g *Gateway) list() []*volume {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.volumes)
}

// Usable is closed once the first pool's socket or device can be used, or at once if it starts without pools.
func (g *Gateway) Usable() <-chan struct{} { return g.usable }

// StartFailed is closed if the last pool fails before any has been usable. A gateway that is
// [Config.Dynamic] runs on until it is closed.
func (g *Gateway) StartFailed() <-chan struct{} { return g.startFailed }

// Done is closed once everything has stopped.
func (g *Gateway) Done() <-chan struct{} { return g.done }

// Wait waits for [Gateway.Done], and returns why pools ended other than by a
// stop, a detach or a removal. See [Final].
func (g *Gateway) Wait() error {
	<-g.done
	return g.err
}

// Close stops in order, leaves kernel devices for a successor, and returns as Wait does.
func (g *Gateway) Close() error {
	g.stop()
	return g.Wait()
}

// Status describes the pools that have not been let go. It never waits.
func (g *Gateway) Status() []Status {
	var all []Status
	for _, v := range g.list() {
		if g.shows(v) {
			all = append(all, v.status())
		}
	}
	return all
}

// shows keeps a pool that has failed in view in a dynamic gateway, which is still meant to serve it.
func (g *Gateway) shows(v *volume) bool {
	return v.lifecycle.isOpen() || v.earlierEnd != nil || g.config.Dynamic && v.lifecycle.hasFailed()
}

// Client returns the client whose sessions the pools share. The gateway closes it when it stops.
func (g *Gateway) Client() *Client { return g.client }

// Remote returns the way to command the i-th pool of the config, until a pool is removed.
func (g *Gateway) Remote(i int) Remote { return g.list()[i].remote() }

func (v *volume) remote() Remote { return Remote{Socket: v.control.Socket, Status: v.status()} }
