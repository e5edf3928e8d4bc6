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
		return nil, explainDial(err, src, dst)
	}
	return NewConn(sock.(*net.TCPConn))
}

func explainDial(err error, src netip.Addr, dst netip.AddrPort) error {
	netErr, isNetErr := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return fmt.Errorf("%w; check that the server runs and listens on %s", unix.ECONNREFUSED, dst)
	case errors.Is(err, unix.EADDRNOTAVAIL) && src.IsValid():
		return fmt.Errorf("cannot send from %s: %w; the source must be an address of this host", src, unix.EADDRNOTAVAIL)
	case isNetErr && netErr.Timeout():
		return fmt.Errorf("no answer from %s; check the address, the link and the firewall", dst)
	}
	return fmt.Errorf("cannot reach %s: %w; check the address and the route", dst, bareError(err))
}

// bareError strips the operation and the addresses, which callers know better.
func bareError(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
