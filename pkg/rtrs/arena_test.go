package rtrs

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/arena"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
)

func eachArena(t *testing.T, f func(*testing.T, *Endpoint)) {
	t.Run("mapped", func(t *testing.T) { f(t, newTestEndpoint(t, Config{})) })
	t.Run("in memory", func(t *testing.T) { f(t, newTestEndpoint(t, Config{Mem: NewMemNet(nil, nil).Host("a")})) })
}

func TestAllocNeverOverlaps(t *testing.T) {
	eachArena(t, func(t *testing.T, e *Endpoint) {
		dice := rand.New(rand.NewPCG(1, 2))
		var live [][]byte
		for range 3000 {
			if len(live) > 0 && dice.IntN(100) < 48 {
				i := dice.IntN(len(live))
				e.Free(live[i][:0])
				live = slices.Delete(live, i, i+1)
				continue
			}
			n := 1 + dice.IntN(1<<dice.IntN(20))
			p := e.Alloc(n)
			if len(p) != n || cap(p) != n || pages.Address(p)%uintptr(pages.Size) != 0 {
				t.Fatalf("asked for %d bytes, got %d at %#x", n, len(p), pages.Address(p))
			}
			for _, q := range live {
				if pages.Address(p) < pages.Address(q)+uintptr(len(q)) && pages.Address(q) < pages.Address(p)+uintptr(n) {
					t.Fatal("two allocations overlap")
				}
			}
			live = append(live, p)
		}
		for _, p := range live {
			e.Free(p)
		}
		e.Free(make([]byte, 10))
		e.Free(nil)
		if e.Alloc(0) != nil || e.Alloc(arena.MaxAlloc+1) != nil {
			t.Error("a size out of range was granted")
		}
	})
}

func TestTheArenaIsBoundedAndMerges(t *testing.T) {
	e := newTestEndpoint(t, Config{})
	for _, c := range []struct{ size, want int }{{64 << 10, 2048}, {arena.MaxAlloc, 3}, {4 << 20, 32}} {
		var live [][]byte
		for p := e.Alloc(c.size); p != nil; p = e.Alloc(c.size) {
			live = append(live, p)
		}
		if len(live) != c.want {
			t.Errorf("%d blocks of %d bytes, want %d", len(live), c.size, c.want)
		}
		for _, p := range live {
			e.Free(p)
		}
	}
}

func TestFreeingTwicePanics(t *testing.T) {
	e := newTestEndpoint(t, Config{})
	p := e.Alloc(1)
	e.Free(p)
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	e.Free(p)
}
