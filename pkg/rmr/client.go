package rmr

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/relay"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// MaxPools is the most pools that a client can have open at once.
const MaxPools = 256

const defaultTimeout = 5 * time.Second

// ClientConfig describes a gateway. Only Endpoint is required.
type ClientConfig struct {
	Endpoint *rtrs.Endpoint
	Runtime  sched.Runtime
	Log      zerolog.Logger
	// Name is that of this host, and must be the same after a restart. The
	// default is the host name.
	Name string
	// Pools is the number of pools that can be open at once, 1 by default and at
	// most MaxPools. Each has a reserve in its sessions, so none can starve another.
	Pools int
	// QueueDepth is the number of requests that a pool has in flight: 128 by
	// default, and at most 512. Up to 64 pools share a session of at most 512,
	// so a pool gets fewer while several others are busy too.
	QueueDepth int
	// IOTimeout is how long a member may make no progress before it is dropped.
	// The default is 5 s.
	IOTimeout time.Duration
	// These apply to each session, as in rtrs.SessionConfig.
	Policy           rtrs.Policy
	MaxReconnects    int
	Connections      int
	SpareConnections int
}

// Client opens pools, which share their sessions to the nodes.
type Client struct {
	cfg    ClientConfig
	rt     sched.Runtime
	seats  *seating
	relays *relay.Station
}

// NewClient returns a client that has not dialled anyone yet.
func NewClient(cfg ClientConfig) (*Client, error) {
	cfg.Pools = cmp.Or(cfg.Pools, 1)
	cfg.QueueDepth = cmp.Or(cfg.QueueDepth, 128)
	cfg.IOTimeout = cmp.Or(cfg.IOTimeout, defaultTimeout)
	switch {
	case cfg.Endpoint == nil:
		return nil, errors.New("a client needs an endpoint")
	case cfg.Pools < 1 || cfg.Pools > MaxPools:
		return nil, fmt.Errorf("%d pools: one gateway serves from 1 to %d", cfg.Pools, MaxPools)
	case cfg.QueueDepth < 1 || cfg.QueueDepth > wire.MaxSlots:
		return nil, fmt.Errorf("queue depth %d: use 1 to %d", cfg.QueueDepth, wire.MaxSlots)
	case cfg.Connections < 0 || cfg.Connections > rtrs.MaxConnections:
		return nil, fmt.Errorf("%d connections: use 1 to %d", cfg.Connections, rtrs.MaxConnections)
	case cfg.SpareConnections < 0 || max(cfg.Connections, 1)+cfg.SpareConnections > rtrs.MaxConnections:
		return nil, fmt.Errorf("%d spare connections: a path has at most %d in all", cfg.SpareConnections, rtrs.MaxConnections)
	case cfg.IOTimeout < 100*time.Millisecond || cfg.IOTimeout > time.Hour:
		return nil, fmt.Errorf("I/O time-out %v: use 100ms to 1h", cfg.IOTimeout)
	}
	if cfg.Name == "" {
		cfg.Name, _ = os.Hostname()
	}
	cfg.Name = wire.Printable(cfg.Name[:min(len(cfg.Name), wire.MaxName)])
	if cfg.Endpoint.ReadOnly() {
		cfg.QueueDepth = 1 // It can move no data, and each node reserves memory for the queue.
	}
	c := &Client{cfg: cfg, rt: sched.OrSystem(cfg.Runtime)}
	c.seats = newSeating(cfg, c.rt)
	c.relays = relay.NewStation(c.seats.dialers, cfg.IOTimeout)
	return c, nil
}

// Close closes the sessions. Close the pools first.
func (c *Client) Close() {
	c.relays.Close()
	for _, d := range c.seats.dialers {
		d.Close()
	}
}

// needFullKey spares a client with a read-only key the attempt that the nodes would refuse.
func (c *Client) needFullKey(pool, action string) error {
	if c.cfg.Endpoint.ReadOnly() {
		return fmt.Errorf("pool %s: %w, and it takes the full key to %s a pool", wire.Printable(pool), rtrs.ErrReadOnlyKey, action)
	}
	return nil
}

func (c *Client) surveyOf(name string, members [][]rtrs.Addr) survey.Config {
	return survey.Config{Dialer: c.seats.dialers[0], Timeout: c.cfg.IOTimeout, Name: name, Members: members}
}
