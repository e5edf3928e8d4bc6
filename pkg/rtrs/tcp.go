package rtrs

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
)

// tcpConn carries frames over a socket, with or without TLS.
type tcpConn struct {
	sock   *net.TCPConn
	raw    syscall.RawConn
	fd     uintptr // valid until release, which first stops the writer
	ends   connInfo
	stream io.ReadWriter // the socket, or TLS over it
	tls    *tlsLayer     // nil without TLS

	in    tcpReader
	out   tcpWriter
	fresh atomic.Bool
	cause atomic.Pointer[error]
}

func newTCPConn(sock *net.TCPConn) (conn, error) {
	c := &tcpConn{sock: sock, stream: sock, ends: connInfo{
		transport: SchemeTCP, local: sock.LocalAddr().String(), remote: sock.RemoteAddr().String(),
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

func dialTCP(ctx context.Context, src netip.Addr, dst netip.AddrPort) (conn, error) {
	d := net.Dialer{KeepAlive: -1}
	if src.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(src, 0))
	}
	sock, err := d.DialContext(ctx, "tcp", dst.String())
	var timeout net.Error
	switch {
	case err == nil:
		return newTCPConn(sock.(*net.TCPConn))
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

func (c *tcpConn) info() connInfo { return c.ends }

func (c *tcpConn) prepare(g geometry) ([]byte, error) {
	c.in.init(g, &c.out)
	c.out.prepare(g)
	return nil, nil
}

func (c *tcpConn) start([]byte) error {
	if c.tls != nil {
		c.tls.stopBlocking()
	}
	return nil
}

func (c *tcpConn) run(s sink) error {
	c.in.attach(s)
	defer s.drained()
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
func (c *tcpConn) readAvailable(fd uintptr) error {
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
	return ErrClosed
}

func (c *tcpConn) send(f frame) { c.out.send(&f) }
func (c *tcpConn) Flush()       { c.out.flush() }
func (c *tcpConn) trim()        { c.in.buffers.trim() }

func (c *tcpConn) detach(slot int) bool { return c.out.detach(slot) && c.in.detach(slot) }

func (c *tcpConn) heard() bool {
	if c.fresh.Swap(false) {
		return true
	}
	unread := 0
	_ = c.raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // closed is silent
	return unread > 0 || c.fresh.Load()
}

func (c *tcpConn) abort(cause error) {
	if c.cause.CompareAndSwap(nil, &cause) {
		_ = c.sock.SetDeadline(time.Unix(1, 0)) // fails only once closed
	}
}

// failure aborts with err, and returns the first cause.
func (c *tcpConn) failure(err error) error {
	c.fail(err)
	return *c.cause.Load()
}

// fail aborts with an error of the socket, in words that do not vary.
func (c *tcpConn) fail(err error) {
	for _, gone := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.EPIPE} {
		if errors.Is(err, gone) {
			err = errHungUp
		}
	}
	if op := new(net.OpError); errors.As(err, &op) {
		err = bareError(err)
	}
	c.abort(err)
}

func (c *tcpConn) release() {
	if errors.Is(c.failure(ErrClosed), errSilent) {
		_ = c.sock.SetLinger(0) // or the kernel keeps trying to deliver, for minutes
	}
	c.out.close()
	c.sock.Close()
	c.in.close()
}

type tcpListener struct{ *net.TCPListener }

func listenTCP(at netip.AddrPort) (listener, error) {
	cfg := net.ListenConfig{KeepAlive: -1}
	cfg.SetMultipathTCP(false)
	network := "tcp"
	if at.Addr().Is4() {
		network = "tcp4" // or 0.0.0.0 would open IPv6 as well
	}
	l, err := cfg.Listen(context.Background(), network, at.String())
	switch {
	case err == nil:
		return tcpListener{l.(*net.TCPListener)}, nil
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("%w; stop what listens there, or choose another port", unix.EADDRINUSE)
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%w; choose an address of this host", unix.EADDRNOTAVAIL)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w; choose a port above 1023", bareError(err))
	}
	return nil, bareError(err)
}

func (l tcpListener) accept() (conn, error) {
	sock, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return newTCPConn(sock)
}

func (l tcpListener) port() int { return l.Addr().(*net.TCPAddr).Port }
func (l tcpListener) close()    { l.Close() }
