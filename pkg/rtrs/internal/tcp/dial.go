package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// Dial connects. src is the zero value unless the user chose one.
func Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	d := net.Dialer{KeepAlive: -1}
	if src.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(src, 0))
	}
	sock, err := d.DialContext(ctx, "tcp", dst.String())
	if err != nil {
		return nil, explainDial(err, src)
	}
	return NewConn(sock.(*net.TCPConn))
}

// explainDial gives the cause and the next step. It leaves out the addresses,
// since the session puts the path before it.
func explainDial(err error, src netip.Addr) error {
	netErr, isNetErr := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return fmt.Errorf("%w; check that the server runs and listens there", unix.ECONNREFUSED)
	case errors.Is(err, unix.EADDRNOTAVAIL) && src.IsValid():
		return fmt.Errorf("%w; the source, before the @, must be an address of this host", unix.EADDRNOTAVAIL)
	case isNetErr && netErr.Timeout():
		return errors.New("no answer; check the address, the link and the firewall")
	}
	return fmt.Errorf("%w; check the address and the route", bareError(err))
}

// bareError strips the operation and the addresses, which callers know better.
func bareError(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
