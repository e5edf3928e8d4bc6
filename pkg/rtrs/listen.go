package rtrs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const acceptPause = 50 * time.Millisecond

func (s *Server) listen(a Addr) (err error) {
	var l transport.Listener
	switch {
	case !a.Scheme.known() || a.Source != "" || a.Port < 0 || a.Port > 65535:
		return errors.New("use [tcp://|rdma://]HOST[:PORT], without a source")
	case a.Scheme != SchemeMem:
		l, err = s.listenIP(a)
	case s.ep.cfg.Mem == nil:
		return errNoMemNet
	default:
		a.Host = cmp.Or(a.Host, s.ep.cfg.Mem.host.Name())
		l, err = s.ep.cfg.Mem.host.Listen(toMem(a))
	}
	if err != nil {
		return err
	}
	a.Port = l.Port()
	s.addrs, s.listeners = append(s.addrs, a), append(s.listeners, l)
	return nil
}

func (s *Server) listenIP(a Addr) (transport.Listener, error) {
	ip := netip.IPv6Unspecified()
	if a.Host != "" {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		ips, err := lookup(ctx, a.Host)
		if err != nil {
			return nil, err
		}
		ip = ips[max(slices.IndexFunc(ips, netip.Addr.Is4), 0)]
	}
	at := netip.AddrPortFrom(ip, uint16(a.Port))
	if a.Scheme == SchemeRDMA {
		return s.listenRDMA(at)
	}
	l, err := tcp.Listen(at)
	if err != nil || a.Scheme == SchemeTCP {
		return l, err
	}
	a.Port = l.Port()
	var also transport.Listener
	if _, err = s.ep.rdma.Serves(ip); err == nil {
		also, err = s.listenRDMA(netip.AddrPortFrom(ip, uint16(a.Port)))
	}
	if err != nil {
		s.noOffer = err
		s.ep.log.Info().Stringer("address", a).Str("reason", err.Error()).Msg("listening on TCP only")
	} else {
		s.listeners = append(s.listeners, also)
		s.ep.log.Info().Stringer("address", a).Msg("listening on RDMA and TCP")
	}
	return l, nil
}

func (s *Server) listenRDMA(at netip.AddrPort) (transport.Listener, error) {
	l, err := s.ep.rdma.Listen(at)
	if err == nil {
		s.offers = append(s.offers, netip.AddrPortFrom(at.Addr(), uint16(l.Port())))
	}
	return l, err
}

// offer returns the RDMA port for a client that reached local over TCP.
func (s *Server) offer(local string) (port uint16, err error) {
	at, err := netip.ParseAddrPort(local)
	if err != nil {
		return 0, err
	}
	ip := at.Addr().Unmap()
	for _, o := range s.offers {
		if o.Addr() == ip || o.Addr().IsUnspecified() && (o.Addr().Is6() || ip.Is4()) {
			_, err := s.ep.rdma.Serves(ip)
			return o.Port(), err
		}
	}
	return 0, cmp.Or(s.noOffer, fmt.Errorf("it listens on %s with TCP only", ip))
}

func (s *Server) acceptAll(l transport.Listener) {
	for {
		c, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		s.mu.Lock()
		if err == nil {
			st := s.receiveStranger(c)
			s.spawn(func() { s.host(st) })
		} else {
			s.refusals.write(s.ep, "", fmt.Errorf("cannot accept a connection: %w", err), true)
			if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
				s.displace()
			}
			s.mu.Within(acceptPause, func() bool { return s.closed })
		}
		s.mu.Unlock()
	}
}
