package store

import (
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

const testShift = 7

func coarseHeader(chunks int64) Header {
	h := withSums(header(1, chunks))
	h.CoarseShift = testShift
	return h
}

// expectCoarseRuns takes the start and the end of each run of set bits that opening the store must find.
func expectCoarseRuns(t *testing.T, m *simdisk.Medium, want ...int64) {
	t.Helper()
	b := mustOpen(t, m).Map(CoarseMap)
	var got []int64
	for from := b.NextSet(0); from < b.Len(); from = b.NextSet(got[len(got)-1]) {
		got = append(got, from, b.NextClear(from))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the runs are %v, and not %v", got, want)
	}
}

func TestTheCoarseMapKeepsARunWhileAnyOfItsBitsIsSet(t *testing.T) {
	const chunks = 2*page + 5
	m := simdisk.New(simdisk.Options{})
	s := format(t, m.Open(nil), coarseHeader(chunks))
	b := s.Map(CoarseMap)
	b.Set(130, 132)
	b.Set(chunks-1, chunks)
	must(t, s.PrepareMaps(1<<CoarseMap, 1).Write())
	expectCoarseRuns(t, m, 128, 256, 2*page, chunks)

	b.Clear(130, 131)
	b.Clear(2*page, chunks)
	must(t, s.PrepareMaps(1<<CoarseMap, 2).Write())
	expectCoarseRuns(t, m, 128, 256)

	b.Set(page, page+1) // which only the growth commits
	must(t, s.PrepareGrow(4*page*testChunk, record(1), 3, GrowHooks{Sync: func() error { return nil }}).Write())
	s.FinishChange()
	expectCoarseRuns(t, m, 128, 256, page, page+128)
	b.Set(4*page-1, 4*page)
	must(t, s.PrepareMaps(1<<CoarseMap, 4).Write())
	expectCoarseRuns(t, m, 128, 256, page, page+128, 4*page-128, 4*page)
}

func TestScatteredChangesOfTheCoarseMapTakeOneBlock(t *testing.T) {
	const pages = 20
	var written int64
	m := simdisk.New(simdisk.Options{})
	s := format(t, m.Open(func(op simdisk.Op, _, n int64) error {
		if op == simdisk.OpWriteDurable {
			written += n
		}
		return nil
	}), coarseHeader(pages*page))
	s.Map(CoarseMap).Set(0, 1)
	must(t, s.PrepareMaps(1<<CoarseMap, 1).Write())
	written = 0
	for i := range int64(pages) {
		s.Map(CoarseMap).Set(i*page+200, i*page+201)
	}
	must(t, s.PrepareMaps(1<<CoarseMap, 2).Write())
	if written != blockSize {
		t.Errorf("the commit has written %d bytes", written)
	}
}

func TestADamagedCoarseMapIsSetUntilItIsCleared(t *testing.T) {
	const chunks = 1000
	m := simdisk.New(simdisk.Options{})
	s := format(t, m.Open(nil), coarseHeader(chunks))
	m.Poke([]byte{1}, s.committed().area.summaryOff(CoarseMap, 0))
	expectCoarseRuns(t, m, 0, chunks)

	s, err := Open(m.Open(nil))
	must(t, err)
	s.Map(CoarseMap).Clear(0, chunks)
	must(t, s.PrepareMaps(1<<CoarseMap, 1).Write())
	expectCoarseRuns(t, m)
}

func TestFormat1HasNoCoarseMap(t *testing.T) {
	h := coarseHeader(1000)
	h.Checksums = false
	if _, err := Format(simdisk.New(simdisk.Options{}).Open(nil), h, nil); err == nil {
		t.Error("release 1 would misread this store")
	}
}
