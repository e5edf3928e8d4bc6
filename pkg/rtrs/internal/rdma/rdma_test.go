package rdma

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// The consumer here is as lazy as the rules allow: it reports only when due.
func TestRDMARingNeverOverlapsOrSticks(t *testing.T) {
	type piece struct{ offset, cost int }
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		g := transport.Geometry{Slots: 1 + rng.IntN(12), MaxData: rng.IntN(1 << (8 + rng.IntN(15)))}
		l := layOut(g)
		ring := ring{size: l.step}
		var held []piece
		var read uint64
		for range 300 {
			cost := ringCost(min(g.MaxData, rng.IntN(2*g.MaxData+1)))
			for !ring.fits(cost) {
				if len(held) == 0 {
					t.Fatalf("seed %d: no room for %d bytes in %+v, and nothing is due", seed, cost, ring)
				}
				read, held = read+uint64(held[0].cost), held[1:]
				if ring.due(ring.tail, read) {
					ring.tail = read
				}
			}
			p := piece{ring.take(cost), cost}
			if p.offset+p.cost > l.exposed {
				t.Fatalf("seed %d: %+v runs past %d", seed, p, l.exposed)
			}
			for _, q := range held {
				if p.offset < q.offset+q.cost && q.offset < p.offset+p.cost {
					t.Fatalf("seed %d: %+v overlaps %+v", seed, p, q)
				}
			}
			held = append(held, p)
		}
	}
}

func FuzzRDMAKeys(f *testing.F) {
	g := transport.Geometry{Slots: 40, MaxData: 136 << 10}
	f.Add(memoryKeys{ibverbs.Remote{Addr: 1 << 40, Key: 7}, layOut(g).step}.encode(), true)
	f.Add(memoryKeys{step: ringCost(g.MaxData)}.encode(), true)
	f.Add(memoryKeys{step: 1<<20 + 1}.encode(), false)
	f.Add([]byte{}, false)
	f.Fuzz(func(t *testing.T, p []byte, server bool) {
		g.Server = server
		keys, err := parseKeys(p, g)
		if err != nil {
			if !errors.Is(err, transport.ErrProtocol) {
				t.Fatal(err)
			}
			return
		}
		least := ringCost(g.MaxData)
		if server {
			least *= 2
		}
		if keys.step < least || keys.step%headLen != 0 || string(keys.encode()) != string(p) {
			t.Fatalf("%x was taken as %+v", p, keys)
		}
	})
}

// Whatever this host lacks, loopback has no RDMA, so each call must say why.
func TestRDMASaysWhatIsMissing(t *testing.T) {
	want := "loopback"
	if err := ibverbs.Load(); err != nil {
		want = "cgo"
		if ibverbs.Supported {
			want = "rdma-core"
		}
	} else if _, err := ibverbs.Devices(); err != nil {
		want = "no RDMA device"
	}
	stack := New(nil, 0, zerolog.Nop())
	defer stack.Close()
	addr := netip.MustParseAddrPort("127.0.0.1:1234")
	_, dial := stack.Dial(t.Context(), netip.Addr{}, addr)
	_, listen := stack.Listen(addr)
	for _, err := range []error{dial, listen} {
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "tcp://") {
			t.Errorf("want a word of %q and of tcp://, got %v", want, err)
		}
	}
}
