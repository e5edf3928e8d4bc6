package rtrs

import (
	"cmp"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// MaxQueueDepth is the most I/O permits that a session can have.
const MaxQueueDepth = transport.MaxQueueDepth

// MaxConnections is the most connections that a path can have.
const MaxConnections = 16

// SessionConfig sets up a [Session]. Only Paths is required.
type SessionConfig struct {
	Paths        []Addr
	QueueDepth   int // I/O permits, at most MaxQueueDepth; default 32
	ControlDepth int // permits of control requests, at most 256; default 8
	MaxData      int // the largest payload either way, at most 4 MiB; default 136 KiB
	Policy       Policy
	// MaxReconnects is the number of failed attempts in a row after which a
	// path is no longer dialled, until [Session.ReconnectPath].
	// With 0 it tries for ever.
	MaxReconnects int
	Connections   int // for each path, at most MaxConnections; default 1
	// SpareConnections are added to each TCP path, so that more CPUs can share its
	// traffic, as far as the server's [Limits.SpareMemory] goes.
	SpareConnections int
	// Shares is the number of users among whom the I/O permits are shared, 1 by default.
	// Each can always have ShareReserve permits, by default an equal part of all.
	// The permits beyond the reserves are lent to the shares that are busy.
	Shares, ShareReserve int
	// OnChange hears, in order and with no lock held, when the session comes up
	// or goes down, and when the first attempts have all failed. The requests
	// that a loss fails are done after the call that reports it, and before the
	// next. It must not block.
	OnChange func(up bool, cause error)
	// OnWake hears of the server's [Peer.Wake], with no lock held. It must not block.
	OnWake func()
}

func (c *SessionConfig) complete() error {
	c.QueueDepth = cmp.Or(c.QueueDepth, 32)
	c.ControlDepth = cmp.Or(c.ControlDepth, 8)
	c.MaxData = cmp.Or(c.MaxData, 136<<10)
	c.Connections = cmp.Or(c.Connections, 1)
	c.Shares = cmp.Or(c.Shares, 1)
	c.ShareReserve = cmp.Or(c.ShareReserve, c.QueueDepth/c.Shares)
	within := func(what string, n, most int) error {
		if n < 1 || n > most {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", what, n, most)
		}
		return nil
	}
	return cmp.Or(
		within("the number of paths", len(c.Paths), maxPaths),
		within("the queue depth", c.QueueDepth, MaxQueueDepth),
		within("the number of shares", c.Shares, c.QueueDepth),
		within("the reserve of a share", c.ShareReserve, c.QueueDepth/c.Shares),
		within("the control depth", c.ControlDepth, transport.MaxControlDepth),
		within("the largest payload", c.MaxData, transport.MaxPayload),
		within("the number of connections", c.Connections, MaxConnections),
		within("the number of connections with the spare ones", c.Connections+max(c.SpareConnections, 0), MaxConnections),
	)
}
