package rtrs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// fakeRDMA carries the rules for choosing a transport over TCP sockets.
type fakeRDMA struct {
	missing, dialErr, prepareErr error
}

type fakeRDMAConn struct {
	transport.Conn
	prepareErr error
}

type fakeRDMAListener struct {
	transport.Listener
	stack fakeRDMA
}

func (f fakeRDMA) Route(_, _ netip.Addr) (string, error) { return "fake0", f.missing }
func (f fakeRDMA) Serves(netip.Addr) (string, error)     { return "fake0", f.missing }
func (fakeRDMA) Counters(string, int) map[string]uint64  { return nil }
func (fakeRDMA) Baseline(string, int) map[string]uint64  { return nil }
func (fakeRDMA) Close()                                  {}

func (f fakeRDMA) Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	if err := errors.Join(f.missing, f.dialErr); err != nil {
		return nil, err
	}
	c, err := tcp.Dial(ctx, src, dst)
	return &fakeRDMAConn{c, f.prepareErr}, err
}

func (f fakeRDMA) Listen(at netip.AddrPort) (transport.Listener, error) {
	l, err := tcp.Listen(netip.AddrPortFrom(at.Addr(), 0))
	return &fakeRDMAListener{l, f}, err
}

func (l *fakeRDMAListener) Accept() (transport.Conn, error) {
	c, err := l.Listener.Accept()
	return &fakeRDMAConn{c, l.stack.prepareErr}, err
}

func (c *fakeRDMAConn) Prepare(g transport.Geometry) ([]byte, error) {
	if c.prepareErr != nil {
		return nil, c.prepareErr
	}
	return c.Conn.Prepare(g)
}

func (c *fakeRDMAConn) Info() transport.Info {
	info := c.Conn.Info()
	info.Transport = transport.RDMA
	return info
}

func withFakeRDMA(t *testing.T, cfg Config, f fakeRDMA) *Endpoint {
	e := newTestEndpoint(t, cfg)
	e.rdma = f
	return e
}

func serveOn(t testing.TB, e *Endpoint, limits Limits, listen ...Addr) (*Server, *service) {
	svc := newService()
	srv, err := e.Serve(ServerConfig{Listen: listen, Handler: svc.handle, Limits: limits})
	must(t, err)
	return srv, svc
}

func TestABareHostSaysWhichAndWhy(t *testing.T) {
	none, memlock := errors.New("no device here"), fmt.Errorf("%w: 5 MiB needed", transport.ErrMemlock)
	keys := testKeys(t)
	for name, c := range map[string]struct {
		client, server fakeRDMA
		listen, dial   Scheme
		want           Scheme // SchemeAuto: the path must stay down
		reason         string
	}{
		"both have it":       {want: SchemeRDMA, reason: "device fake0 and the server offers it"},
		"client lacks it":    {client: fakeRDMA{missing: none}, want: SchemeTCP, reason: "this host cannot use RDMA for it: no device here"},
		"server lacks it":    {server: fakeRDMA{missing: none}, want: SchemeTCP, reason: "does not offer RDMA: no device here"},
		"server is set to":   {listen: SchemeTCP, want: SchemeTCP, reason: "with TCP only"},
		"fabric is broken":   {client: fakeRDMA{dialErr: errors.New("no answer")}, want: SchemeTCP, reason: "it failed: no answer"},
		"client cannot lock": {client: fakeRDMA{prepareErr: memlock}, reason: "5 MiB needed"},
		"server cannot lock": {server: fakeRDMA{prepareErr: memlock}, reason: "refused by the server: cannot lock memory for RDMA: 5 MiB needed"},
		"no fall back":       {client: fakeRDMA{missing: none}, dial: SchemeRDMA, reason: "no device here"},
	} {
		t.Run(name, func(t *testing.T) {
			var log logBook
			srv, _ := serveOn(t, withFakeRDMA(t, Config{Keys: keys}, c.server), Limits{}, Addr{Scheme: c.listen, Host: "127.0.0.1"})
			to := srv.Addrs()[0]
			to.Scheme = c.dial
			s := dial(t, withFakeRDMA(t, Config{Keys: keys, Log: log.logger()}, c.client), SessionConfig{Paths: []Addr{to}})
			if err := firstOutcome(t, s); c.want == SchemeAuto {
				wantText(t, err, c.reason)
				return
			}
			must(t, echo(1, 100).on(s).wait(t))
			st := s.Stats()[0]
			if st.Transport != c.want || !strings.Contains(st.Reason, c.reason) || len(log.lines(c.reason)) != 1 || st.Encrypted != (c.want == SchemeTCP) {
				t.Errorf("%+v\nlog: %q", st, log.lines(""))
			}
		})
	}
}

func TestTCPStandsByForRDMA(t *testing.T) {
	srv, _ := serveOn(t, withFakeRDMA(t, Config{}, fakeRDMA{}), Limits{}, loopback, Addr{Scheme: SchemeRDMA, Host: "127.0.0.1"})
	s := dial(t, withFakeRDMA(t, Config{}, fakeRDMA{}), SessionConfig{Paths: srv.Addrs(), Policy: RoundRobin})
	wantTCP := func(requests uint64, standby bool) {
		t.Helper()
		for range 4 {
			must(t, echo(1, 100).on(s).wait(t))
		}
		if st := s.Stats()[0]; st.Requests != requests || st.Standby != standby {
			t.Errorf("%+v", st)
		}
	}
	awaitPaths(t, s)
	wantTCP(0, true)
	must(t, s.DisconnectPath(srv.Addrs()[1]))
	wantTCP(4, false)
	must(t, s.ReconnectPath(srv.Addrs()[1]))
	awaitPaths(t, s)
	wantTCP(4, true)
}

func TestNamesAreResolvedAtEachAttempt(t *testing.T) {
	var moved atomic.Bool
	system := lookupName
	t.Cleanup(func() { lookupName = system })
	lookupName = func(context.Context, string, string) ([]netip.Addr, error) {
		if !moved.Load() {
			return nil, &net.DNSError{IsNotFound: true}
		}
		return []netip.Addr{netip.MustParseAddr("::1"), netip.MustParseAddr("::ffff:127.0.0.1")}, nil
	}
	e := newTestEndpoint(t, Config{})
	srv, _ := serveOn(t, e, Limits{}, loopback)
	s := dial(t, e, SessionConfig{Paths: []Addr{{Scheme: SchemeTCP, Source: "127.0.0.7", Host: "member.test", Port: srv.Addrs()[0].Port}}})
	wantText(t, firstOutcome(t, s), "cannot resolve member.test")
	moved.Store(true)
	awaitPaths(t, s)
	if from := srv.Stats()[0].Remote; !strings.HasPrefix(from, "127.0.0.7:") {
		t.Errorf("the connection came from %s, and not from its source", from)
	}
}

func TestListenIsAllOrNothing(t *testing.T) {
	e := newTestEndpoint(t, Config{Mem: NewMemNet(nil, nil).Host("a")})
	srv, svc := serveOn(t, e, Limits{}, loopback)
	free := Addr{Scheme: SchemeMem, Port: 1}
	_, err := e.Serve(ServerConfig{Listen: []Addr{free, srv.Addrs()[0]}, Handler: svc.handle})
	wantText(t, err, srv.Addrs()[0].String(), "already in use", "another port")
	serveOn(t, e, Limits{}, free)
}

func TestTheCauseNamesTheAddressOnce(t *testing.T) {
	system := lookupName
	t.Cleanup(func() { lookupName = system })
	lookupName = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	// A socket that is bound and does not listen refuses, and keeps others off its port.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(fd)
	must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	must(t, err)
	port := bound.(*unix.SockaddrInet4).Port

	const refused = "connection refused; check that the server runs and listens there"
	for host, reason := range map[string]string{"127.0.0.1": refused, "member.test": "at 127.0.0.1: " + refused} {
		to := Addr{Scheme: SchemeTCP, Host: host, Port: port}
		s, cause := tryOnce(t, Config{}, to)
		if cause == nil || cause.Error() != reason {
			t.Errorf("got %v, want %s", cause, reason)
		}
		err := echo(1, 0).on(s).wait(t)
		wantIs(t, err, ErrDown)
		wantIs(t, err, unix.ECONNREFUSED)
		if want := ErrDown.Error() + ": " + reason; err.Error() != want {
			t.Errorf("a request got %v, want %s", err, want)
		}
	}
}
