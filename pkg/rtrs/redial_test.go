package rtrs

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/rdma"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// brokenWindows is a device whose first connection cannot bind its memory window.
type brokenWindows struct {
	fakeRDMA
	dials *atomic.Int32
}

func (b brokenWindows) Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error) {
	dials := b.dials.Add(1)
	if dials == 1 {
		b.prepareErr = rdma.ErrRedial
	}
	return b.fakeRDMA.Dial(ctx, src, dst)
}

func TestABareHostKeepsRDMAAfterAFailedBind(t *testing.T) {
	srv, _ := serveOn(t, withFakeRDMA(t, Config{}, fakeRDMA{}), Limits{}, Addr{Host: "127.0.0.1"})
	client := newTestEndpoint(t, Config{})
	client.rdma = brokenWindows{dials: new(atomic.Int32)}
	s := dial(t, client, SessionConfig{Paths: srv.Addrs()[:1]})
	must(t, firstOutcome(t, s))
	if got := s.Stats()[0]; got.Transport != SchemeRDMA {
		t.Errorf("the path took %v: %s", got.Transport, got.Reason)
	}
}
