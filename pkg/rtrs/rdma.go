package rtrs

// The RDMA back end.
//
// The handshake and heartbeats go by sends. A request or a reply is one RDMA
// write: a head of fixed size and then the data, with its slot as immediate.
//
//	requests  land in the server's buffer for their slot, where the handler uses them
//	replies   land one after another in a ring at the client, which copies them out at
//	          once and tells the server, in each head, how far it has come
//
// So a client's memory does not grow with the queue depth. Data is sent from
// where it lies if that is registered: the arena, or the connection's own
// buffer. Anything else is first copied into a bounce ring, as every head is.
//
// Each accepted connection has a protection domain to itself. Dialled ones share
// theirs, for the arena's sake, and ibverbs keeps each reply ring to its own peer.

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// memlockReason starts the reason of a server that cannot lock memory even for a handshake.
const memlockReason = "memlock: "

type verbsStack struct {
	portCounters
	arena segments
	log   zerolog.Logger
	group ibverbs.Group

	reserved    atomic.Int64 // bytes of prepared connections, up to maxRegistered
	arenaWarned atomic.Bool
}

func newRDMA(arena segments, log zerolog.Logger) rdmaStack {
	return &verbsStack{arena: arena, log: log}
}

func (*verbsStack) route(src, dst netip.Addr) (string, error) {
	return usable(ibverbs.Route(src, dst))
}

func (*verbsStack) serves(local netip.Addr) (string, error) {
	return usable(ibverbs.DeviceFor(local))
}

// usable loads rdma-core only on a host that has a device for it.
func usable(device string, err error) (string, error) {
	if err == nil || !ibverbs.Supported {
		err = ibverbs.Load()
	}
	return device, err
}

func (s *verbsStack) dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (conn, error) {
	link, err := ibverbs.Resolve(ctx, src, dst)
	if err != nil {
		return nil, err
	}
	c := &rdmaConn{stack: s, link: link}
	if err = c.open(&s.group); err == nil {
		err = link.Connect(ctx)
	}
	if err != nil {
		c.release()
		return nil, markMemlock(err)
	}
	return c, nil
}

func (s *verbsStack) listen(local netip.AddrPort) (listener, error) {
	l, err := ibverbs.Listen(local)
	if err != nil {
		return nil, err
	}
	return &rdmaListener{s, l}, nil
}

// close has nothing to do: the arena's registrations go with the last connection on their device.
func (*verbsStack) close() {}

type rdmaListener struct {
	stack    *verbsStack
	requests *ibverbs.Listener
}

func (l *rdmaListener) port() int { return l.requests.Port() }
func (l *rdmaListener) close()    { l.requests.Close() }

func (l *rdmaListener) accept() (conn, error) {
	link, err := l.requests.Next()
	if err != nil {
		return nil, err
	}
	c := &rdmaConn{stack: l.stack, link: link}
	if err = c.open(nil); err == nil {
		err = link.Accept()
	}
	if err == nil {
		return c, nil
	}
	if m, ok := errors.AsType[*ibverbs.MemlockError](err); ok {
		link.Reject(fmt.Sprintf("%sit needs at least %d bytes, and its limit is %d; set LimitMEMLOCK=infinity there", memlockReason, m.Need, m.Limit))
	} else {
		link.Reject("it could not set up a queue pair; see its log")
	}
	c.release()
	return nil, fmt.Errorf("RDMA connection from %s: %w", link.Info().Remote, markMemlock(err))
}

// markMemlock wraps either end's failure to lock memory in errMemlock.
func markMemlock(err error) error {
	_, ours := errors.AsType[*ibverbs.MemlockError](err)
	rejected, ok := errors.AsType[*ibverbs.RejectedError](err)
	if ours || ok && strings.HasPrefix(rejected.Reason, memlockReason) {
		return fmt.Errorf("%w: %w", errMemlock, err)
	}
	return err
}
