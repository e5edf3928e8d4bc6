package store

import (
	"math/rand/v2"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

// life is a store that goes through changes, errors and crashes in any order.
type life struct {
	saboteur
	s     *Store
	want  *bounds
	count uint64
}

func (l *life) arm(t *rapid.T) {
	l.struck = false
	l.fault = rapid.SampledFrom([]fault{ioError, ioError, ioError, cut, cutAndTear, kill}).Draw(t, "fault")
	l.fuse = rapid.IntRange(0, 12).Draw(t, "fuse")
}

// after reports whether the process has survived.
func (l *life) after(t *rapid.T, err error) bool {
	if l.fuse = 0; (err != nil) != l.struck {
		t.Fatalf("the fault struck: %v, and the error is %v", l.struck, err)
	}
	if l.struck && l.fault != ioError {
		l.restart(t)
		return false
	}
	return true
}

// restart begins as a member does, by making what it reads durable.
func (l *life) restart(t *rapid.T) {
	l.m.Kill()
	d := l.m.Open(l.hook)
	must(t, d.Sync())
	must(t, d.DropCache())
	s, err := Open(d)
	must(t, err)
	l.want.check(t, s)
	if s.Header().Size < l.s.Header().Size {
		t.Fatalf("the store has shrunk to %d", s.Header().Size)
	}
	if l.s.Header().Checksums && !s.Header().Checksums {
		t.Fatalf("the store has gone back to format 1")
	}
	checkZeros(t, l.m, 0, s.Header().Size)
	l.s = s
	if s.Damaged() { // the bounds say little until the maps are mended
		must(t, s.PrepareMaps(allMaps, l.count).Write())
	}
	l.want = exactly(s)
}

func (l *life) change(t *rapid.T) {
	b := l.s.Map(rapid.IntRange(0, 2).Draw(t, "map"))
	last := b.Len() / page
	edge := rapid.Custom(func(t *rapid.T) int64 {
		return page*rapid.SampledFrom([]int64{0, 1, 2, 35, last, last + 1}).Draw(t, "page") +
			rapid.SampledFrom([]int64{0, 0, 1, -1, sectorBits, 20000}).Draw(t, "bit")
	})
	from, to := edge.Draw(t, "from"), edge.Draw(t, "to")
	if from, to = min(from, to), max(from, to); rapid.Bool().Draw(t, "set") {
		b.Set(from, to)
	} else {
		b.Clear(from, to)
	}
}

// commitMaps prepares several commits before it writes the first.
func (l *life) commitMaps(t *rapid.T) {
	type prepared struct {
		*Commit
		maps  map[int]*bitmap.Bitmap
		count uint64
	}
	var queue []prepared
	for range rapid.IntRange(1, 3).Draw(t, "commits") {
		l.change(t)
		l.count++
		mask := rapid.SampledFrom([]uint8{allMaps, 1, 2, 6}).Draw(t, "mask")
		p := prepared{l.s.PrepareMaps(mask, l.count), map[int]*bitmap.Bitmap{}, l.count}
		for i := range NumMaps {
			if mask>>i&1 != 0 {
				p.maps[i] = l.s.Map(i).Clone()
			}
		}
		queue = append(queue, p)
	}
	for _, p := range queue {
		l.arm(t)
		err := p.Write()
		for i, b := range p.maps {
			if l.want.tried(i, b); err == nil {
				l.want.acked(i, b)
			}
		}
		if err == nil && p.Commit != nil {
			l.want.count = p.count
		}
		if !l.after(t, err) {
			return
		}
	}
}

func (l *life) commitState(t *rapid.T, write func(state []byte) error) {
	l.count++
	state := record(byte(l.count))
	l.want.states = append(l.want.states, state)
	l.arm(t)
	err := write(state)
	if err == nil {
		l.want.states, l.want.count = [][]byte{state}, l.count
	}
	l.after(t, err)
}

func (l *life) grow(t *rapid.T) {
	chunks := l.s.Map(0).Len() + rapid.SampledFrom([]int64{1, 8, 500, page}).Draw(t, "more")
	for i := range NumMaps {
		l.want.tried(i, l.s.Map(i))
	}
	l.commitState(t, func(state []byte) error { return growTo(l.s, chunks, state, l.count) })
}

func (l *life) upgrade(t *rapid.T) {
	if l.s.Header().Checksums {
		t.Skip("it has format 2")
	}
	l.commitState(t, func(state []byte) error { return upgrade(l.s, state, l.count) })
}

func TestAnyHistoryKeepsWhatWasAcknowledged(t *testing.T) { eachFormat(t, testAnyHistory) }

func testAnyHistory(t *testing.T, header func(byte, int64) Header) {
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.Uint64().Draw(t, "seed")
		m := simdisk.New(simdisk.Options{SectorSize: rapid.SampledFrom([]int{512, 4096}).Draw(t, "sector"), Seed: seed})
		l := &life{saboteur: saboteur{m: m, rng: rand.New(rand.NewPCG(seed, 0))}}
		l.s = format(t, m.Open(l.hook), header(1, rapid.SampledFrom([]int64{1, page, 2*page + 9, 37 * page}).Draw(t, "chunks")))
		l.want = exactly(l.s)
		powerCut := func(t *rapid.T) { m.PowerCut(l.rng, false); l.restart(t) }
		t.Repeat(map[string]func(*rapid.T){
			"change":     l.change,
			"maps":       l.commitMaps,
			"maps again": l.commitMaps,
			"state": func(t *rapid.T) {
				l.commitState(t, func(state []byte) error { return l.s.PrepareState(state, l.count).Write() })
			},
			"grow":       l.grow,
			"upgrade":    l.upgrade,
			"invalidate": func(*rapid.T) { l.s.Invalidate() },
			"power cut":  powerCut,
		})
		powerCut(t)
	})
}

func TestAFailureBehindASuccessIsMadeGood(t *testing.T) {
	m := simdisk.New(simdisk.Options{})
	sab := &saboteur{m: m, fault: ioError}
	s := format(t, m.Open(sab.hook), header(1, 3*page))
	s.Map(0).Set(1, 2)
	first := s.PrepareMaps(1, 1)
	s.Map(0).Set(2*page, 2*page+1)
	second := s.PrepareMaps(1, 2)
	must(t, first.Write())
	if sab.fuse = 1; second.Write() == nil {
		t.Fatal("the write did not fail")
	}
	must(t, s.PrepareMaps(1, 3).Write())
	exactly(s).check(t, mustOpen(t, m))
}

func TestPreparingWhileAnotherCommitIsWritten(t *testing.T) {
	m := simdisk.New(simdisk.Options{})
	s := format(t, m.Open(nil), header(1, 3*page))
	queue := make(chan *Commit, 1)
	var writer sync.WaitGroup
	writer.Go(func() {
		for c := range queue {
			if err := c.Write(); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range int64(200) {
		s.Map(0).Set(400*i, 400*i+1)
		queue <- s.PrepareMaps(allMaps, uint64(i))
	}
	close(queue)
	writer.Wait()
	exactly(s).check(t, mustOpen(t, m))
}
