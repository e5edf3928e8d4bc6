package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// Conn carries frames over a socket, with or without TLS.
type Conn struct {
	sock   *net.TCPConn
	raw    syscall.RawConn
	fd     uintptr // valid until release, which first stops the writer
	ends   transport.Info
	stream io.ReadWriter // the socket, or TLS over it
	tls    *tlsLayer     // nil without TLS

	in    reader
	out   writer
	fresh atomic.Bool
	cause atomic.Pointer[error]
}

// NewConn takes over a connected socket, and closes it if it fails.
func NewConn(sock *net.TCPConn) (transport.Conn, error) {
	c := &Conn{sock: sock, stream: sock, ends: transport.Info{
		Transport: transport.TCP, Local: sock.LocalAddr().String(), Remote: sock.RemoteAddr().String(),
	}}
	var err error
	if c.raw, err = sock.SyscallConn(); err == nil {
		err = c.raw.Control(func(fd uintptr) { c.fd = fd })
	}
	if err != nil {
		sock.Close()
		return nil, err
	}
	c.out.init(c)
	return c, nil
}

// Dial connects. src is the zero value unless the user chose one.
func Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	d := net.Dialer{KeepAlive: -1}
	if src.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(src, 0))
	}
	sock, err := d.DialContext(ctx, "tcp", dst.String())
	var timeout net.Error
	switch {
	case err == nil:
		return NewConn(sock.(*net.TCPConn))
	case errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("%w; check that the server runs and listens on %s", unix.ECONNREFUSED, dst)
	case errors.Is(err, unix.EADDRNOTAVAIL) && src.IsValid():
		return nil, fmt.Errorf("cannot send from %s: %w; the source must be an address of this host", src, unix.EADDRNOTAVAIL)
	case errors.As(err, &timeout) && timeout.Timeout():
		return nil, fmt.Errorf("no answer from %s; check the address, the link and the firewall", dst)
	}
	return nil, fmt.Errorf("cannot reach %s: %w; check the address and the route", dst, bareError(err))
}

// bareError strips the operation and the addresses, which callers know better.
func bareError(err error) error {
	if errno := syscall.Errno(0); errors.As(err, &errno) {
		return errno
	}
	return err
}

func (c *Conn) Info() transport.Info { return c.ends }

func (c *Conn) Prepare(g transport.Geometry) ([]byte, error) {
	c.in.init(g, &c.out)
	c.out.prepare(g)
	return nil, nil
}

func (c *Conn) Start([]byte) error {
	if c.tls != nil {
		c.tls.stopBlocking()
	}
	return nil
}

func (c *Conn) Run(s transport.Sink) error {
	c.in.attach(s)
	defer s.Drained()
	if c.tls != nil {
		return c.failure(c.tls.pump(&c.in))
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
	for c.cause.Load() == nil {
		n, more, err := c.in.readFrom(fd)
		if n > 0 {
			c.fresh.Store(true)
			err = c.in.consume()
		}
		if err != nil || !more {
			return err
		}
	}
	return transport.ErrClosed
}

func (c *Conn) Send(f transport.Frame) { c.out.send(&f) }
func (c *Conn) Flush()                 { c.out.flush() }
func (c *Conn) Trim()                  { c.in.buffers.trim() }

func (c *Conn) Detach(slot int) bool { return c.out.detach(slot) && c.in.detach(slot) }

func (c *Conn) Heard() bool {
	if c.fresh.Swap(false) {
		return true
	}
	unread := 0
	_ = c.raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // closed is silent
	return unread > 0 || c.fresh.Load()
}

func (c *Conn) Abort(cause error) {
	if c.cause.CompareAndSwap(nil, &cause) {
		_ = c.sock.SetDeadline(time.Unix(1, 0)) // fails only once closed
	}
}

// failure aborts with err, and returns the first cause.
func (c *Conn) failure(err error) error {
	c.fail(err)
	return *c.cause.Load()
}

// fail aborts with an error of the socket, in words that do not vary.
func (c *Conn) fail(err error) {
	for _, gone := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.EPIPE} {
		if errors.Is(err, gone) {
			err = transport.ErrHungUp
		}
	}
	if op := new(net.OpError); errors.As(err, &op) {
		err = bareError(err)
	}
	c.Abort(err)
}

func (c *Conn) Release() {
	if errors.Is(c.failure(transport.ErrClosed), transport.ErrSilent) {
		_ = c.sock.SetLinger(0) // or the kernel keeps trying to deliver, for minutes
	}
	c.out.close()
	c.sock.Close()
	c.in.close()
}

type listener struct{ sock *net.TCPListener }

// Listen takes port 0 too. An unspecified IPv6 address covers IPv4 as well.
func Listen(at netip.AddrPort) (transport.Listener, error) {
	cfg := net.ListenConfig{KeepAlive: -1}
	cfg.SetMultipathTCP(false)
	network := "tcp"
	if at.Addr().Is4() {
		network = "tcp4" // or 0.0.0.0 would open IPv6 as well
	}
	l, err := cfg.Listen(context.Background(), network, at.String())
	switch {
	case err == nil:
		return listener{l.(*net.TCPListener)}, nil
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("%w; stop what listens there, or choose another port", unix.EADDRINUSE)
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%w; choose an address of this host", unix.EADDRNOTAVAIL)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w; choose a port above 1023", bareError(err))
	}
	return nil, bareError(err)
}

func (l listener) Accept() (transport.Conn, error) {
	sock, err := l.sock.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return NewConn(sock)
}

func (l listener) Port() int { return l.sock.Addr().(*net.TCPAddr).Port }
func (l listener) Close()    { l.sock.Close() }
