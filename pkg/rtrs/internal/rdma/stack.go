package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// memlockReason starts the reason of a server that cannot lock memory even for a handshake.
const memlockReason = "memlock: "

// ErrRedial marks a handshake that failed over a feature which the device has
// now given up, so that a second try should succeed.
var ErrRedial = ibverbs.ErrWindow

// Stack is an endpoint's access to RDMA.
type Stack struct {
	portCounters
	arena  Segments
	config ibverbs.Config
	log    zerolog.Logger
	group  ibverbs.Group

	reserved    atomic.Int64 // bytes of prepared connections, up to maxRegistered
	arenaWarned atomic.Bool
}

// New is cheap: libraries, devices and registrations wait for their first use.
// tos is the type of service of all that the stack sends; see [ibverbs.Config].
func New(arena Segments, tos uint8, log zerolog.Logger) *Stack {
	return &Stack{arena: arena, config: ibverbs.Config{TOS: tos}, log: log}
}

func (*Stack) Route(src, dst netip.Addr) (string, error) {
	return usable(ibverbs.Route(src, dst))
}

func (*Stack) Serves(local netip.Addr) (string, error) {
	return usable(ibverbs.DeviceFor(local))
}

// usable loads rdma-core only on a host that has a device for it. In a build
// without cgo, that is the first thing to say.
func usable(device string, err error) (string, error) {
	if err != nil && ibverbs.Supported {
		return "", err
	}
	return device, ibverbs.Load()
}

func (s *Stack) Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	link, err := s.config.Resolve(ctx, src, dst)
	if err != nil {
		return nil, err
	}
	c := &conn{stack: s, link: link}
	if err := c.connect(ctx); err != nil {
		c.Release()
		return nil, markMemlock(err)
	}
	return c, nil
}

func (s *Stack) Listen(local netip.AddrPort) (transport.Listener, error) {
	l, err := s.config.Listen(local)
	if err != nil {
		return nil, err
	}
	return &listener{s, l}, nil
}

// Close has nothing to do: the arena's registrations go with the last connection on their device.
func (*Stack) Close() {}

type listener struct {
	stack    *Stack
	requests *ibverbs.Listener
}

func (l *listener) Port() int { return l.requests.Port() }
func (l *listener) Close()    { l.requests.Close() }

func (l *listener) Accept() (transport.Conn, error) {
	link, err := l.requests.Next()
	if err != nil {
		return nil, err
	}
	c := &conn{stack: l.stack, link: link}
	if err := c.accept(); err != nil {
		link.Reject(rejection(err))
		c.Release()
		return nil, fmt.Errorf("RDMA connection from %s: %w", link.Info().Remote, markMemlock(err))
	}
	return c, nil
}

// rejection tells a client why its connection could not be accepted.
func rejection(err error) string {
	if m, ok := errors.AsType[*ibverbs.MemlockError](err); ok {
		return fmt.Sprintf("%sit needs at least %d bytes, and its limit is %d; set LimitMEMLOCK=infinity there", memlockReason, m.Need, m.Limit)
	}
	return "it could not set up a queue pair; see its log"
}

// markMemlock wraps either end's failure to lock memory in transport.ErrMemlock.
func markMemlock(err error) error {
	_, ours := errors.AsType[*ibverbs.MemlockError](err)
	rejected, ok := errors.AsType[*ibverbs.RejectedError](err)
	theirs := ok && strings.HasPrefix(rejected.Reason, memlockReason)
	if ours || theirs {
		return fmt.Errorf("%w: %w", transport.ErrMemlock, err)
	}
	return err
}
