package rtrs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/rdma"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// registerTimeout bounds the step of an RDMA handshake that pins memory.
const registerTimeout = 30 * time.Second

var errDialTimeout = errors.New("the handshake timed out; check the port, that the server runs, the link and the firewall")

// attempt is one try at a connection: name, transport, dial and handshake. It
// runs without the session's lock, and so touches nothing of the session.
type attempt struct {
	ep          *Endpoint
	geo         transport.Geometry
	join        joinMsg
	interrupter interrupter

	// The results.
	welcome   welcomeMsg
	choice    string // why a bare host took its transport
	roundTrip time.Duration
}

// run returns a started connection.
func (a *attempt) run(to Addr) (transport.Conn, error) {
	if to.Scheme == SchemeMem {
		return a.connectMem(to)
	}
	src, err := to.sourceIP()
	if err != nil {
		return nil, err
	}
	ips, err := a.resolve(to.Host, src)
	if err != nil {
		return nil, err
	}
	var firstErr error
	for _, ip := range ips {
		c, err := a.connectIP(to.Scheme, src, netip.AddrPortFrom(ip, uint16(to.Port)))
		if err == nil {
			return c, nil
		}
		if isFinal(err) {
			return nil, err
		}
		if firstErr == nil {
			firstErr = withResolvedIP(err, to.Host, ip)
		}
	}
	return nil, firstErr
}

// withResolvedIP says where a name led. The session puts the path before every
// cause, so an IP address that is in the path is not said again.
func withResolvedIP(err error, host string, ip netip.Addr) error {
	if _, isIP := parseIP(host); isIP {
		return err
	}
	return fmt.Errorf("at %s: %w", ip, err)
}

// resolve returns the addresses of host that can be reached from src.
func (a *attempt) resolve(host string, src netip.Addr) ([]netip.Addr, error) {
	ctx, cancel := a.interrupter.withTimeout(lookupTimeout)
	defer cancel()
	ips, err := lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	if src.IsValid() {
		ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip.Is4() != src.Is4() })
	}
	if len(ips) == 0 {
		return nil, errors.New("the host has no address of the same IP version as the source")
	}
	return ips, nil
}

// isFinal reports whether another address or transport would only hide err.
func isFinal(err error) bool {
	_, refused := errors.AsType[*refusalMsg](err)
	return refused || errors.Is(err, transport.ErrMemlock) || errors.Is(err, ErrAuth)
}

func (a *attempt) connectMem(to Addr) (transport.Conn, error) {
	c, err := a.ep.cfg.Mem.host.Dial(toMem(to))
	if err != nil {
		return nil, err
	}
	return a.establish(c)
}

func (a *attempt) connectIP(scheme Scheme, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	if scheme == SchemeAuto {
		return a.connectAuto(src, dst)
	}
	c, err := a.connectOnce(scheme, src, dst)
	if errors.Is(err, rdma.ErrRedial) {
		// Now, or a bare host would settle for TCP.
		return a.connectOnce(scheme, src, dst)
	}
	return c, err
}

func (a *attempt) connectOnce(scheme Scheme, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	dial := tcp.Dial
	if scheme == SchemeRDMA {
		dial = a.ep.rdma.Dial
	}
	ctx, cancel := a.interrupter.withTimeout(a.ep.cfg.SessionTimeout)
	defer cancel()
	c, err := dial(ctx, src, dst)
	if err != nil {
		return nil, err
	}
	return a.establish(c)
}

// connectAuto chooses the transport of a bare host. It asks over TCP first,
// because an RDMA dial to a host without RDMA ends only in a time-out.
func (a *attempt) connectAuto(src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	device, err := a.ep.rdma.Route(src, dst.Addr())
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "; ") // The advice that follows is for those who have asked for RDMA.
		a.choice = "TCP, because this host cannot use RDMA for it: " + cause
		return a.connectIP(SchemeTCP, src, dst)
	}

	a.join.wantRDMA = true
	c, tcpErr := a.connectIP(SchemeTCP, src, dst)
	a.join.wantRDMA = false
	if tcpErr == nil {
		a.choice = "TCP, because the server does not offer RDMA: " + a.welcome.note
		return c, nil
	}
	offer, offered := refusedWith(tcpErr, refuseUseRDMA)
	if !offered && isFinal(tcpErr) {
		return nil, tcpErr
	}

	// Without an offer the server may still listen on RDMA alone, at the same port.
	rdmaDst := dst
	if offered {
		rdmaDst = netip.AddrPortFrom(dst.Addr(), uint16(offer.value))
	}
	c, rdmaErr := a.connectIP(SchemeRDMA, src, rdmaDst)
	if rdmaErr == nil {
		a.choice = fmt.Sprintf("RDMA, because the route has device %s and the server offers it", device)
		return c, nil
	}
	if isFinal(rdmaErr) {
		return nil, rdmaErr
	}
	if !offered {
		return nil, fmt.Errorf("%w; and over RDMA: %w", tcpErr, rdmaErr)
	}

	a.choice = "TCP, because both ends have RDMA but it failed: " + rdmaErr.Error()
	return a.connectIP(SchemeTCP, src, dst)
}

// establish takes a new connection through the handshake, or releases it.
func (a *attempt) establish(c transport.Conn) (transport.Conn, error) {
	a.interrupter.beginStep(c.Abort)
	err := a.handshake(c)
	a.interrupter.endStep()
	if err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

func (a *attempt) handshake(c transport.Conn) error {
	limit := a.ep.cfg.SessionTimeout
	timer := a.ep.rt.AfterFunc(limit, func() { c.Abort(errDialTimeout) })
	defer timer.Stop()
	roundTrip, err := a.ep.authenticateServer(c)
	if err != nil {
		return err
	}
	a.roundTrip = roundTrip
	if c.Info().Transport == transport.RDMA {
		limit = max(limit, registerTimeout)
	}
	timer.Reset(limit)
	return a.joinSession(c)
}

// joinSession joins an authenticated connection to the session.
func (a *attempt) joinSession(c transport.Conn) error {
	keys, err := c.Prepare(a.geo)
	if err != nil {
		return err
	}
	a.join.keys = keys
	if err := ask(c, &a.join, &a.welcome); err != nil {
		return err
	}
	return c.Start(a.welcome.keys)
}
