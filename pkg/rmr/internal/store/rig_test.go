package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

const (
	testChunk = 512
	page      = bitmap.PageBits
	allMaps   = 1<<NumMaps - 1
)

// fataler is what the tests of package testing and of rapid have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func header(id byte, chunks int64) Header {
	return Header{Name: "vol", Pool: [16]byte{1}, Store: [16]byte{id}, Size: chunks * testChunk, ChunkSize: testChunk, BlockSize: 512}
}

// withSums gives a header format 2.
func withSums(h Header) Header {
	h.Checksums = true
	return h
}

// eachFormat runs a test with a maker of headers of format 1, and then of format 2.
func eachFormat(t *testing.T, test func(t *testing.T, header func(id byte, chunks int64) Header)) {
	t.Run("format 1", func(t *testing.T) { test(t, header) })
	t.Run("format 2", func(t *testing.T) {
		test(t, func(id byte, chunks int64) Header { return withSums(header(id, chunks)) })
	})
}

// upgrade gives a store format 2, in the steps that a member takes.
func upgrade(s *Store, state []byte, count uint64) error {
	place := s.SumPlaceAfterUpgrade()
	if err := s.disk.Grow(place.Offset + place.Size()); err != nil {
		return err
	}
	if err := zeroTable(s.disk, place); err != nil {
		return err
	}
	defer s.FinishChange()
	return s.PrepareUpgrade(state, count).Write()
}

func label() Header { return Header{Name: "vol"} }

// record fills every sector of a superblock, so that half a write shows.
func record(b byte) []byte { return bytes.Repeat([]byte{b}, MaxState) }

func format(t fataler, d Disk, h Header) *Store {
	t.Helper()
	s, err := Format(d, h, record(1))
	must(t, err)
	return s
}

// open fails the test if Open changes the disk.
func open(t fataler, m *simdisk.Medium) (*Store, error) {
	opening := true
	defer func() { opening = false }()
	return Open(m.Open(func(op simdisk.Op, off, _ int64) error {
		if opening && op != simdisk.OpRead {
			t.Fatalf("Open did a %v at %d", op, off)
		}
		return nil
	}))
}

func mustOpen(t fataler, m *simdisk.Medium) *Store {
	t.Helper()
	s, err := open(t, m)
	must(t, err)
	return s
}

// populate commits clean, mixed and full pages to a store of at least two pages.
func populate(t fataler, s *Store) {
	t.Helper()
	for _, i := range []int64{0, 1, NumMaps - 2} {
		b := s.Map(int(i))
		b.Set(10*i, 10*i+5)
		b.Set(page-1000*i, 2*page+i)
		b.Set(b.Len()-i, b.Len())
	}
	must(t, s.PrepareMaps(allMaps, 7).Write())
	if table := s.SumPlace(); table.Pages > 0 { // something that must never show in any data
		must(t, s.disk.WriteDurable(record(0xee), table.CopyOffset(table.Pages-1, 1)))
	}
}

func growTo(s *Store, chunks int64, state []byte, count uint64) error {
	err := s.PrepareGrow(chunks*testChunk, state, count, GrowHooks{Sync: s.disk.Sync}).Write()
	s.FinishChange()
	return err
}

// missing returns a bit that is set in a and not in b, or -1.
func missing(a, b *bitmap.Bitmap) int64 {
	for i := a.NextSet(0); i < a.Len(); {
		end := a.NextClear(i)
		if gap := max(i, b.NextClear(i)); gap < end {
			return gap
		}
		i = a.NextSet(end)
	}
	return -1
}

// bounds is what a store may hold, given what it has acknowledged and tried.
type bounds struct {
	least, most [NumMaps]*bitmap.Bitmap
	states      [][]byte
	count       uint64
}

func exactly(s *Store) *bounds {
	b := &bounds{states: [][]byte{s.committed().state}, count: s.high}
	for i := range NumMaps {
		b.acked(i, s.Map(i))
	}
	return b
}

func (b *bounds) acked(i int, m *bitmap.Bitmap) {
	b.least[i], b.most[i] = m.Clone(), m.Clone()
	b.most[i].Grow(bitmap.MaxLen)
}

func (b *bounds) tried(i int, m *bitmap.Bitmap) {
	b.most[i].Or(m)
	for from := m.NextClear(0); from < m.Len(); {
		to := m.NextSet(from)
		b.least[i].Clear(from, to)
		from = m.NextClear(to)
	}
}

func (b *bounds) check(t fataler, s *Store) {
	t.Helper()
	for i := range NumMaps {
		if bit := missing(b.least[i], s.Map(i)); bit >= 0 {
			t.Fatalf("map %d has lost bit %d", i, bit)
		}
		if bit := missing(s.Map(i), b.most[i]); bit >= 0 && !s.Damaged() {
			t.Fatalf("map %d has gained bit %d", i, bit)
		}
	}
	if !slices.ContainsFunc(b.states, func(state []byte) bool { return bytes.Equal(state, s.State()) }) {
		t.Fatalf("the state record begins %.4x, which is none of %.4x", s.State(), b.states)
	}
	if s.Count() < b.count && !s.Damaged() {
		t.Fatalf("the count fell from %d to %d", b.count, s.Count())
	}
}

// checkZeros demands that a range of the data reads as zeros.
func checkZeros(t fataler, m *simdisk.Medium, from, to int64) {
	t.Helper()
	d := m.Open(nil)
	for off, end := DataOffset+from, DataOffset+to; off < end; {
		n, hole, err := d.Extent(off, end-off)
		must(t, err)
		if !hole {
			p := make([]byte, n)
			m.Peek(p, off)
			if bytes.Count(p, []byte{0}) != len(p) {
				t.Fatalf("the data is not zero within %d bytes at %d", n, off-DataOffset)
			}
		}
		off += n
	}
}

type fault int

const (
	cut fault = iota
	cutAndTear
	kill
	ioError
)

func (f fault) String() string { return [...]string{"cut", "tear", "kill", "error"}[f] }

// saboteur strikes once, at a chosen change of the disk.
type saboteur struct {
	m      *simdisk.Medium
	rng    *rand.Rand
	fault  fault
	fuse   int // the changes up to and including the one that is struck; 0 for none
	struck bool
}

func (s *saboteur) hook(op simdisk.Op, _, _ int64) error {
	if op == simdisk.OpRead {
		return nil
	}
	if s.fuse--; s.fuse != 0 {
		return nil
	}
	s.struck = true
	switch s.fault {
	case ioError:
		return syscall.EIO
	case kill:
		s.m.Kill()
	default:
		s.m.PowerCut(s.rng, s.fault == cutAndTear)
	}
	return nil
}

// trial is one run of a sweep. Its failures say which.
type trial struct {
	t *testing.T
	*saboteur
	name string
	step int
}

func (tr *trial) Helper() { tr.t.Helper() }

func (tr *trial) Fatalf(format string, args ...any) {
	tr.t.Helper()
	tr.t.Fatalf("%s: %s", tr.name, fmt.Sprintf(format, args...))
}

// strike runs op with the fault in wait, and then cuts the power.
func (tr *trial) strike(op func() error) (acked bool) {
	tr.Helper()
	tr.fuse = tr.step
	err := op()
	tr.fuse = 0
	if (err != nil) != tr.struck {
		tr.Fatalf("the fault struck: %v, and the error is %v", tr.struck, err)
	}
	tr.m.PowerCut(tr.rng, false)
	return err == nil
}

func (tr *trial) checkUndamaged(s *Store) {
	tr.Helper()
	if s.Damaged() && tr.fault != cutAndTear {
		tr.Fatalf("the store is damaged, and no sector was torn")
	}
}

// sweep has each kind of fault strike each step of what run does under strike, on a
// medium that setUp has prepared.
func sweep(t *testing.T, setUp func(*simdisk.Medium), run func(*trial, *simdisk.Handle)) {
	faults := []fault{kill, ioError, cut, cutAndTear}
	if soak {
		faults = slices.Repeat(faults, 25)
	}
	for _, sector := range []int{512, 4096} {
		start := simdisk.New(simdisk.Options{SectorSize: sector})
		setUp(start)
		snapshot := start.Snapshot()
		for step, struck := 1, true; struck; step++ {
			for i, f := range faults {
				seed := uint64(1000*sector + 100*step + i)
				m := simdisk.New(simdisk.Options{SectorSize: sector, Seed: seed})
				m.Restore(snapshot)
				s := &saboteur{m: m, rng: rand.New(rand.NewPCG(seed, 0)), fault: f}
				run(&trial{t, s, fmt.Sprintf("%v at step %d, sector %d, seed %d", f, step, sector, seed), step}, m.Open(s.hook))
				if struck = s.struck; !struck && step == 1 {
					t.Fatal("nothing was written")
				}
			}
		}
	}
}
