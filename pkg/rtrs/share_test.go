package rtrs

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func takeAll(c *permitClass, share, most int) (slots []int) {
	for len(slots) < most && c.mayTake(share) {
		slots = append(slots, c.take(share))
	}
	return slots
}

func TestStuckSharesLeaveTheOthersTheirReserves(t *testing.T) {
	c := newPermitClass(0, 512, 64, 2)
	var got []int
	for share := range 64 {
		got = append(got, len(takeAll(&c, share, 128)))
	}
	if got[0] != 128 || got[1] != 128 || slices.Min(got) != 2 {
		t.Errorf("the shares got %v", got)
	}
}

func TestBusySharesEvenOut(t *testing.T) {
	const busy = 8
	c := newPermitClass(0, 512, 64, 2)
	var inFlight []int
	for share := range busy {
		inFlight = append(inFlight, takeAll(&c, share, 512)...)
		for range 5000 {
			c.wait(share, new(Request))
		}
	}
	for range 5000 {
		c.put(inFlight[0])
		inFlight = inFlight[1:]
		if r, slot := c.serveNext(); r != nil {
			inFlight = append(inFlight, slot)
		}
	}
	for share := range busy {
		if held := c.shares[share].held; held < 46 || held > 48 {
			t.Errorf("share %d holds %d", share, held)
		}
	}
}

func TestNoRequestWaitsForAPermitThatItMayHave(t *testing.T) {
	const first, permits, shares = 10, 24, 5
	rng := rand.New(rand.NewPCG(1, 2))
	c := newPermitClass(first, permits, shares, 2)
	var inFlight []int
	var waiting [shares][]*Request
	for range 50_000 {
		share := rng.IntN(shares)
		switch choice := rng.IntN(10); {
		case choice < 5 && c.mayTake(share):
			inFlight = append(inFlight, c.take(share))
		case choice < 5:
			r := &Request{Share: share}
			c.wait(share, r)
			waiting[share] = append(waiting[share], r)
		case choice == 5 && len(waiting[share]) > 0:
			if !c.withdraw(waiting[share][0]) {
				t.Fatal("a request has left its queue")
			}
			waiting[share] = waiting[share][1:]
		case len(inFlight) > 0:
			i := rng.IntN(len(inFlight))
			c.put(inFlight[i])
			inFlight = slices.Delete(inFlight, i, i+1)
			r, slot := c.serveNext()
			if r == nil {
				break
			}
			if waiting[r.Share][0] != r {
				t.Fatal("a request has passed an older one of its share")
			}
			waiting[r.Share] = waiting[r.Share][1:]
			inFlight = append(inFlight, slot)
		}
		for share := range shares {
			if len(waiting[share]) > 0 && c.mayTake(share) {
				t.Fatalf("share %d waits with %d permits, and %d are left to lend", share, c.shares[share].held, c.lendable)
			}
		}
		if len(inFlight)+len(c.free) != permits {
			t.Fatalf("%d permits are in flight, and %d free", len(inFlight), len(c.free))
		}
	}
}

func TestCanceledRequestsCountAgainstTheirShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := NewMemNet(nil, nil)
		addr := Addr{Scheme: SchemeMem, Host: "server", Port: 1}
		stuck := make(chan *Incoming, 100)
		server, err := newTestEndpoint(t, Config{Mem: net.Host("server")}).Serve(ServerConfig{
			Listen: []Addr{addr},
			Handler: func(r *Incoming, b *sched.Batch) {
				if len(r.Header) > 0 {
					stuck <- r
					return
				}
				r.Reply(nil, 0, b)
			},
		})
		must(t, err)
		defer server.Close()
		client := newTestEndpoint(t, Config{Mem: net.Host("client")})
		s := awaitPaths(t, dial(t, client, SessionConfig{Paths: []Addr{addr}, QueueDepth: 16, Shares: 2, ShareReserve: 2}))
		results := make(chan error, 1)
		done := func(_ []byte, _ int, err error, _ *sched.Batch) { results <- err }
		for range 20 {
			r := &Request{Header: []byte("hang"), Done: done}
			s.Submit(r, nil)
			synctest.Wait()
			s.Cancel(r)
			wantIs(t, next(t, results), ErrCanceled)
		}
		s.Submit(&Request{Share: 1, Done: done}, nil)
		must(t, next(t, results))
		s.Submit(&Request{Share: 2, Done: done}, nil)
		wantText(t, next(t, results), "share 2")
		if len(stuck) != 10 {
			t.Errorf("the stuck share holds %d permits, not its reserve and two thirds of the rest", len(stuck))
		}
		for len(stuck) > 0 {
			(<-stuck).Reply(nil, 0, nil)
		}
	})
}
