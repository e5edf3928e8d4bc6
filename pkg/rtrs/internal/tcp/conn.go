package tcp

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// Conn carries frames over a socket: in the clear, sealed, or inside TLS.
type Conn struct {
	sock   *net.TCPConn
	raw    syscall.RawConn
	fd     uintptr // valid until Release, which first stops the writer
	ends   transport.Info
	stream io.ReadWriter // the socket, or TLS over it
	tls    *tlsLayer     // nil without TLS, and from Start on if frames are sealed
	// tlsOnly makes it play release 1, which cannot seal frames.
	tlsOnly bool

	in    reader
	out   writer
	heard atomic.Bool           // bytes have come since Heard was last called
	cause atomic.Pointer[error] // the first that Abort was given
}

// NewConn takes over a connected socket, and closes it if it fails.
func NewConn(sock *net.TCPConn) (transport.Conn, error) {
	c := &Conn{sock: sock, stream: sock}
	c.ends = transport.Info{Transport: transport.TCP, Local: sock.LocalAddr().String(), Remote: sock.RemoteAddr().String()}
	if err := c.findDescriptor(); err != nil {
		sock.Close()
		return nil, err
	}
	c.out.init(c)
	return c, nil
}

func (c *Conn) findDescriptor() error {
	raw, err := c.sock.SyscallConn()
	if err != nil {
		return err
	}
	c.raw = raw
	return raw.Control(func(fd uintptr) { c.fd = fd })
}

func (c *Conn) Info() transport.Info { return c.ends }

func (c *Conn) Prepare(g transport.Geometry) ([]byte, error) {
	c.in.init(g, &c.out)
	c.out.prepare(g)
	return nil, nil
}

func (c *Conn) Start([]byte) error {
	switch {
	case c.out.sealer != nil:
		c.tls = nil
		c.stream = c.sock
	case c.tls != nil:
		c.tls.stopBlocking()
	}
	return nil
}

func (c *Conn) Run(s transport.Sink) error {
	c.in.attach(s)
	defer s.Drained()
	if c.tls != nil {
		return c.failure(c.tls.readAll(&c.in))
	}
	// The whole run is one Read, so that the poller's readiness is never reset
	// and a short read can be followed by a wait without a second system call.
	var err error
	waitErr := c.raw.Read(func(fd uintptr) bool {
		err = c.readAvailable(fd)
		return err != nil
	})
	return c.failure(cmp.Or(err, waitErr))
}

// readAvailable returns nil once the socket is empty. If a close came with the
// last bytes, the next heartbeat finds it.
func (c *Conn) readAvailable(fd uintptr) error {
	defer c.in.endBatch()
	for !c.aborted() {
		n, more, err := c.in.readFrom(fd)
		if err != nil {
			return err
		}
		if n == 0 {
			return nil
		}
		c.heard.Store(true)
		if err := c.in.consume(); err != nil {
			return err
		}
		if !more {
			return nil
		}
	}
	return transport.ErrClosed
}

func (c *Conn) writeVector(iov []unix.Iovec) (int, error) { return nowait.WriteVector(c.fd, iov) }

func (c *Conn) Send(f transport.Frame) { c.out.send(&f) }
func (c *Conn) Flush()                 { c.out.flush() }
func (c *Conn) Trim()                  { c.in.buffers.trim() }

func (c *Conn) Detach(slot int) bool {
	detached := c.out.detach(slot)
	if !detached {
		return false
	}
	return c.in.detach(slot)
}

// Heard looks at the flag a second time, because the reader may take the unread
// bytes between the first look and the question to the kernel.
func (c *Conn) Heard() bool {
	heard := c.heard.Swap(false)
	if heard {
		return true
	}
	return c.unreadBytes() > 0 || c.heard.Load()
}

// unreadBytes is 0 once the socket is closed.
func (c *Conn) unreadBytes() int {
	unread := 0
	_ = c.raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	return unread
}

// Abort wakes whoever waits for the socket, with a deadline in the past. It
// leaves the socket open: the writer uses the bare descriptor, whose number
// another connection could get after a close.
func (c *Conn) Abort(cause error) {
	first := c.cause.CompareAndSwap(nil, &cause)
	if first {
		_ = c.sock.SetDeadline(time.Unix(1, 0)) // fails only once closed
	}
}

func (c *Conn) aborted() bool { return c.cause.Load() != nil }

// failure aborts with err, and returns the first cause.
func (c *Conn) failure(err error) error {
	c.fail(err)
	return *c.cause.Load()
}

// fail aborts with an error of the socket.
func (c *Conn) fail(err error) { c.Abort(plainError(err)) }

// plainError puts an error of the socket in words that do not vary.
func plainError(err error) error {
	for _, gone := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.EPIPE} {
		if errors.Is(err, gone) {
			return transport.ErrHungUp
		}
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return bareError(err)
	}
	return err
}

// Release stops the writer before it closes the socket, for the reason that
// Abort gives.
func (c *Conn) Release() {
	cause := c.failure(transport.ErrClosed)
	if errors.Is(cause, transport.ErrSilent) {
		_ = c.sock.SetLinger(0) // or the kernel keeps trying to deliver, for minutes
	}
	c.out.close()
	c.sock.Close()
	c.in.close()
}
