package rtrs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	lookupTimeout = 15 * time.Second
	// registerTimeout bounds the step of an RDMA handshake that pins memory.
	registerTimeout = 30 * time.Second
)

// attempt is one try at a connection: name, transport, dial and handshake.
type attempt struct {
	ep   *Endpoint
	geo  transport.Geometry
	join joinMsg

	// The results.
	welcome   welcomeMsg
	choice    string
	roundTrip time.Duration

	mu     sync.Mutex
	cause  error
	cancel func(error) // interrupts the current step
}

func (a *attempt) abort(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cause = cause
	if a.cancel != nil {
		a.cancel(cause)
	}
}

func (a *attempt) onAbort(cancel func(error)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cancel = cancel
	if a.cause != nil && cancel != nil {
		cancel(a.cause)
	}
}

// within returns a context that ends after d, or at abort.
func (a *attempt) within(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	a.onAbort(func(error) { cancel() })
	return ctx, cancel
}

// run returns a started connection.
func (a *attempt) run(to Addr) (transport.Conn, error) {
	if to.Scheme == SchemeMem {
		return a.shake(a.ep.cfg.Mem.host.Dial(toMem(to)))
	}
	var src netip.Addr
	if to.Source != "" {
		var ok bool
		if src, ok = parseIP(to.Source); !ok {
			return nil, fmt.Errorf("the source %q is not an IP address", to.Source)
		}
	}
	ctx, cancel := a.within(lookupTimeout)
	ips, err := lookup(ctx, to.Host)
	cancel()
	if err != nil {
		return nil, err
	}
	ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return src.IsValid() && ip.Is4() != src.Is4() })
	if len(ips) == 0 {
		return nil, fmt.Errorf("%s has no address of the same IP version as the source %s", to.Host, src)
	}
	var failure error
	for _, ip := range ips {
		c, err := a.reach(to.Scheme, src, netip.AddrPortFrom(ip, uint16(to.Port)))
		if err == nil || final(err) {
			return c, err
		}
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

// final reports whether another address or transport would only hide err.
func final(err error) bool {
	var refused *refusalMsg
	return errors.Is(err, transport.ErrMemlock) || errors.Is(err, ErrAuth) || errors.As(err, &refused)
}

// lookupName is a variable so that tests can move a name.
var lookupName = net.DefaultResolver.LookupNetIP

func lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, ok := parseIP(host); ok {
		return []netip.Addr{ip}, nil
	}
	ips, err := lookupName(ctx, "ip", host)
	if err != nil {
		var dns *net.DNSError
		if errors.As(err, &dns) && dns.IsNotFound {
			err = errors.New("no such host")
		}
		return nil, fmt.Errorf("cannot resolve %s: %w; check the name, or give an IP address", host, err)
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips, nil
}

func (a *attempt) reach(scheme Scheme, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	if scheme == SchemeAuto {
		return a.pick(src, dst)
	}
	ctx, cancel := a.within(a.ep.cfg.SessionTimeout)
	defer cancel()
	if scheme == SchemeRDMA {
		return a.shake(a.ep.rdma.Dial(ctx, src, dst))
	}
	return a.shake(tcp.Dial(ctx, src, dst))
}

// pick chooses the transport of a bare host. It asks over TCP first, because an
// RDMA dial to a host without RDMA ends only in a time-out.
func (a *attempt) pick(src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	device, err := a.ep.rdma.Route(src, dst.Addr())
	if err != nil {
		a.choice = "TCP, because this host cannot use RDMA for it: " + err.Error()
		return a.reach(SchemeTCP, src, dst)
	}
	a.join.wantRDMA = true
	c, tcpErr := a.reach(SchemeTCP, src, dst)
	a.join.wantRDMA = false
	var refused *refusalMsg
	offered, rdmaDst := errors.As(tcpErr, &refused) && refused.code == refuseUseRDMA, dst
	switch {
	case tcpErr == nil:
		a.choice = "TCP, because the server does not offer RDMA: " + a.welcome.note
		return c, nil
	case offered:
		rdmaDst = netip.AddrPortFrom(dst.Addr(), uint16(refused.value))
	case final(tcpErr):
		return nil, tcpErr
	}
	a.choice = fmt.Sprintf("RDMA, because the route has device %s and the server offers it", device)
	if c, err = a.reach(SchemeRDMA, src, rdmaDst); err == nil || final(err) {
		return c, err
	}
	if !offered {
		return nil, fmt.Errorf("%w; and over RDMA: %w", tcpErr, err)
	}
	a.choice = "TCP, because both ends have RDMA but it failed: " + err.Error()
	return a.reach(SchemeTCP, src, dst)
}

// shake takes the result of a dial through the handshake, or releases it.
func (a *attempt) shake(c transport.Conn, err error) (transport.Conn, error) {
	if err != nil {
		return nil, err
	}
	a.onAbort(c.Abort)
	limit := a.ep.cfg.SessionTimeout
	timer := a.ep.rt.AfterFunc(limit, func() {
		c.Abort(errors.New("the handshake timed out; check the port, that the server runs, the link and the firewall"))
	})
	if a.roundTrip, err = a.ep.greet(c); err == nil {
		if c.Info().Transport == transport.RDMA {
			limit = max(limit, registerTimeout)
		}
		timer.Reset(limit)
		err = a.enter(c)
	}
	timer.Stop()
	a.onAbort(nil)
	if err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// enter joins an authenticated connection to the session.
func (a *attempt) enter(c transport.Conn) (err error) {
	if a.join.keys, err = c.Prepare(a.geo); err != nil {
		return err
	}
	if err := ask(c, &a.join, &a.welcome); err != nil {
		return err
	}
	return c.Start(a.welcome.keys)
}
