package rtrs

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// listenerSet is where a server listens. Serve fills it. After that only open
// changes, under the server's lock.
type listenerSet struct {
	ep      *Endpoint
	addrs   []Addr // as given, with their real ports
	open    []transport.Listener
	offers  []netip.AddrPort // where it listens on RDMA
	noOffer error            // why RDMA is not on offer
}

// takeAll leaves the listeners to the caller to close, so each is closed once.
func (ls *listenerSet) takeAll() []transport.Listener {
	open := ls.open
	ls.open = nil
	return open
}

func (ls *listenerSet) listen(a Addr) error {
	if err := a.listenable(); err != nil {
		return err
	}
	listen := ls.listenIP
	if a.Scheme == SchemeMem {
		if ls.ep.cfg.Mem == nil {
			return errNoMemNet
		}
		a.Host = cmp.Or(a.Host, ls.ep.cfg.Mem.host.Name())
		listen = ls.listenMem
	}
	l, err := listen(a)
	if err != nil {
		return err
	}
	a.Port = l.Port()
	ls.addrs = append(ls.addrs, a)
	ls.open = append(ls.open, l)
	return nil
}

func (ls *listenerSet) listenMem(a Addr) (transport.Listener, error) {
	return ls.ep.cfg.Mem.host.Listen(toMem(a))
}

func (ls *listenerSet) listenIP(a Addr) (transport.Listener, error) {
	ip, err := localIP(a.Host)
	if err != nil {
		return nil, err
	}
	at := netip.AddrPortFrom(ip, uint16(a.Port))
	switch a.Scheme {
	case SchemeRDMA:
		return ls.listenRDMA(at)
	case SchemeTCP:
		return tcp.Listen(at)
	}
	return ls.listenBoth(a, at)
}

// localIP returns the address to listen on for host, and prefers IPv4.
func localIP(host string) (netip.Addr, error) {
	if host == "" {
		return netip.IPv6Unspecified(), nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	ips, err := lookup(ctx, host)
	if err != nil {
		return netip.Addr{}, err
	}
	if i := slices.IndexFunc(ips, netip.Addr.Is4); i >= 0 {
		return ips[i], nil
	}
	return ips[0], nil
}

// listenBoth returns a TCP listener, and adds one for RDMA at the same port if
// it can.
func (ls *listenerSet) listenBoth(a Addr, at netip.AddrPort) (transport.Listener, error) {
	l, err := tcp.Listen(at)
	if err != nil {
		return nil, err
	}
	a.Port = l.Port()
	if err := ls.addRDMA(netip.AddrPortFrom(at.Addr(), uint16(a.Port))); err != nil {
		ls.noOffer = err
		ls.ep.log.Info().Stringer("address", a).Str("reason", err.Error()).Msg("listening on TCP only")
		return l, nil
	}
	ls.ep.log.Info().Stringer("address", a).Msg("listening on RDMA and TCP")
	return l, nil
}

func (ls *listenerSet) addRDMA(at netip.AddrPort) error {
	if _, err := ls.ep.rdma.Serves(at.Addr()); err != nil {
		return err
	}
	l, err := ls.listenRDMA(at)
	if err != nil {
		return err
	}
	ls.open = append(ls.open, l)
	return nil
}

func (ls *listenerSet) listenRDMA(at netip.AddrPort) (transport.Listener, error) {
	l, err := ls.ep.rdma.Listen(at)
	if err != nil {
		return nil, err
	}
	ls.offers = append(ls.offers, netip.AddrPortFrom(at.Addr(), uint16(l.Port())))
	return l, nil
}

// offer returns the RDMA port for a client that reached local over TCP, or says
// why there is none.
func (ls *listenerSet) offer(local string) (port uint16, err error) {
	at, err := netip.ParseAddrPort(local)
	if err != nil {
		return 0, err
	}
	ip := at.Addr().Unmap()
	for _, offer := range ls.offers {
		if !covers(offer.Addr(), ip) {
			continue
		}
		if _, err := ls.ep.rdma.Serves(ip); err != nil {
			return 0, err
		}
		return offer.Port(), nil
	}
	if ls.noOffer != nil {
		return 0, ls.noOffer
	}
	return 0, fmt.Errorf("it listens on %s with TCP only", ip)
}

// covers reports whether a listener on the address bound takes connections to ip.
func covers(bound, ip netip.Addr) bool {
	if bound.IsUnspecified() {
		return bound.Is6() || ip.Is4()
	}
	return bound == ip
}
