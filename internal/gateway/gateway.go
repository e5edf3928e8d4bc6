package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/metrics"
)

// Gateway is a set of pools that share their sessions to the storage nodes.
// Each pool starts, waits and ends by itself.
type Gateway struct {
	client  *Client
	volumes []*volume
	metrics *metrics.Server

	stop   context.CancelFunc
	usable chan struct{}
	done   chan struct{}
	err    error // set before done
}

// Start checks what can be checked without the members, and then serves in the
// background until ctx ends, [Gateway.Close] is called, or no pool is left.
func Start(ctx context.Context, c Config) (*Gateway, error) {
	g := &Gateway{usable: make(chan struct{}), done: make(chan struct{})}
	if err := g.plan(ctx, c); err != nil {
		g.release()
		return nil, err
	}
	if err := g.open(c); err != nil {
		g.release()
		return nil, err
	}
	ctx, g.stop = context.WithCancel(ctx)
	go g.run(ctx)
	return g, nil
}

// plan disturbs nobody, so a mistake in one pool's settings fences no gateway.
func (g *Gateway) plan(ctx context.Context, c Config) error {
	for _, p := range c.Pools {
		v := newVolume(c, p)
		front, err := g.frontFor(c, p.Listen)
		if err != nil {
			return v.wrap(err)
		}
		front.users++
		v.front = front
		if err := v.check(ctx); err != nil {
			return v.wrap(err)
		}
		g.volumes = append(g.volumes, v)
	}
	return nil
}

// frontFor returns the front of an earlier pool with the same addresses, or else a new one.
func (g *Gateway) frontFor(c Config, addrs []listen.Addr) (*front, error) {
	for _, v := range g.volumes {
		if slices.Equal(v.config.Listen, addrs) {
			return v.front, nil
		}
	}
	return newFront(c, addrs)
}

func (g *Gateway) open(c Config) (err error) {
	g.client, err = NewClient(c.ClientConfig, len(c.Pools))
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
		if err := v.open(g.client); err != nil {
			return v.wrap(err)
		}
	}
	return nil
}

func (g *Gateway) run(ctx context.Context) {
	usable := sync.OnceFunc(func() { close(g.usable) })
	errs := make([]error, len(g.volumes))
	var running sync.WaitGroup
	for i, v := range g.volumes {
		running.Go(func() { errs[i] = v.run(ctx, usable) })
	}
	running.Wait()
	g.stop()
	g.release()
	g.err = errors.Join(errs...)
	close(g.done)
}

func (g *Gateway) release() {
	if g.metrics != nil {
		g.metrics.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, v := range g.volumes {
		if v.opened.Load() {
			_ = v.pool.Close() // Matters only if a later pool could not be opened.
		}
		_ = v.front.server.Shutdown(ctx) // Only handshakes are left.
	}
	if g.client != nil {
		g.client.Close()
	}
	for _, v := range g.volumes {
		if v.control != nil {
			v.control.Close()
		}
	}
}

// Usable is closed once the first pool's socket or device can be used.
func (g *Gateway) Usable() <-chan struct{} { return g.usable }

// Done is closed once everything has stopped.
func (g *Gateway) Done() <-chan struct{} { return g.done }

// Wait waits for [Gateway.Done], and returns why pools ended other than by a
// stop or a detach. See [Final].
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
	for _, v := range g.volumes {
		if v.present() {
			all = append(all, v.status())
		}
	}
	return all
}

// Remote returns the way to command the i-th pool of the config.
func (g *Gateway) Remote(i int) Remote {
	return Remote{Socket: g.volumes[i].control.Socket, Status: g.volumes[i].status()}
}
