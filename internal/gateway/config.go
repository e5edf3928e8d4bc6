// Package gateway serves pools over NBD, as sockets and as kernel devices, and
// takes commands for them on a control socket each. It knows nothing of flags,
// config files or printing, and leaves every decision about replicas to rmr.
package gateway

import (
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Config describes a gateway process.
type Config struct {
	ClientConfig
	Pools    []PoolConfig
	TLS      *tls.Config // required of NBD clients on TCP, if set
	Insecure bool        // allows TCP beyond loopback without TLS
	Metrics  metrics.Addr
	// Shelf, if set, has the sockets of the predecessor, and takes those for the successor.
	Shelf *shelf.Shelf
	// Dynamic lets pools come and go, and keeps the gateway running without any.
	// Its sessions are sized for many pools from the start.
	Dynamic bool

	// holdings are those of the predecessor, in a rehearsal.
	holdings Holdings
}

// capacity is the number of pools that the gateway may have at once.
func (c Config) capacity() int {
	if c.Dynamic {
		return MaxPools
	}
	return len(c.Pools)
}

// PoolConfig says how one pool is served. With neither Listen nor Device, the
// pool is only held and takes commands.
type PoolConfig struct {
	Name        string
	Members     [][]rtrs.Addr
	Listen      []listen.Addr // pools with equal lists share the sockets
	SocketGroup listen.Group  // may connect to the Unix sockets in Listen
	Device      string        // /dev/nbdN, or device.Auto
	Grace       time.Duration
	WaitTimeout time.Duration
	ReadOnly    bool
	Takeover    bool
	// Standby waits while another gateway holds the pool. Takeover goes before it.
	Standby bool
	// Migratable offers the pool while another gateway holds it too, and asks that one for it at a request.
	Migratable bool
	// IgnoreDevices holds the pool as if from another host, whatever device it has on this one.
	IgnoreDevices bool
	// These are as in rmr.PoolConfig.
	KeepSlowMembers bool
	Assignee, Evict string
	ID              rmr.ID
	// Attachment, if not 0, is the number for a new device, and for a resumed one whose own has been lost.
	Attachment uint64
}

// holdsOnly reports whether the pool is offered to no client.
func (c PoolConfig) holdsOnly() bool { return len(c.Listen) == 0 && c.Device == "" }

// ClientConfig says how to talk to members. Zero values are rmr's defaults.
type ClientConfig struct {
	Log           zerolog.Logger
	Keys          *rtrs.Keyring
	Plaintext     bool
	RDMATOS       uint8
	QueueDepth    int
	IOTimeout     time.Duration
	Policy        rtrs.Policy
	MaxReconnects int
	Connections   int
	// Recovering says that the gateway is a command's own, for a recovery. It then goes by
	// another name than its host, so that a device that waits there is not resumed onto old data.
	Recovering bool
}

// ErrExposed refuses an NBD address that strangers could use.
var ErrExposed = errors.New("anyone who can reach it could read and overwrite the pool; " +
	"give --tls-cert, --tls-key and --tls-ca, or --insecure")

// ErrStopping is in the error of a command that the gateway's stop has cut short.
var ErrStopping = errors.New("the gateway is stopping")

// Final reports whether a pool ended for a reason that a restart must not paper over.
func Final(err error) bool {
	return slices.ContainsFunc(finalCauses, func(c finalCause) bool { return errors.Is(err, c.err) })
}
