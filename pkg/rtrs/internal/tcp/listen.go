package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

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
	if err != nil {
		return nil, explainListen(err)
	}
	return listener{l.(*net.TCPListener)}, nil
}

func explainListen(err error) error {
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("%w; stop what listens there, or choose another port", unix.EADDRINUSE)
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return fmt.Errorf("%w; choose an address of this host", unix.EADDRNOTAVAIL)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; choose a port above 1023", bareError(err))
	}
	return bareError(err)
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
