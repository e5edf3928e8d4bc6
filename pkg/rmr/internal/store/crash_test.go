package store

import (
	"bytes"
	"errors"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

func TestFormatUnderFaults(t *testing.T) { eachFormat(t, testFormatUnderFaults) }

func testFormatUnderFaults(t *testing.T, header func(byte, int64) Header) {
	for name, old := range map[string]Header{"empty": {}, "label": label(), "smaller": header(1, 3*page), "larger": header(1, 5*page)} {
		t.Run(name, func(t *testing.T) {
			var before *bounds
			sweep(t, func(m *simdisk.Medium) {
				if old != (Header{}) {
					s := format(t, m.Open(nil), old)
					if old.Size > 0 {
						populate(t, s)
					}
					before = exactly(s)
				}
			}, func(tr *trial, d *simdisk.Handle) {
				next := header(2, 4*page)
				acked := tr.strike(func() error { _, err := Format(d, next, record(2)); return err })
				switch s, err := open(tr, tr.m); {
				case !acked && errors.Is(err, ErrNoStore) && old != label():
				case err != nil:
					tr.Fatalf("%v", err)
				case s.Damaged():
					tr.Fatalf("the store is damaged")
				case !acked && s.Header() == old:
					before.check(tr, s)
				case s.Header() == next:
					want := exactly(newStore(nil, superblock{Header: next, state: record(2)}))
					want.check(tr, s)
					checkBlankTable(tr, tr.m, s)
				default:
					tr.Fatalf("found %+v", s.Header())
				}

				// No maps of any attempt may show in the data of the next.
				last := format(tr, tr.m.Open(nil), header(3, 6*page)).Header()
				tr.m.PowerCut(tr.rng, false)
				checkZeros(tr, tr.m, 0, last.Size)
				if got := mustOpen(tr, tr.m).Header(); got != last {
					tr.Fatalf("after formatting again, found %+v", got)
				}
			})
		})
	}
}

func TestEraseUnderFaults(t *testing.T) {
	var before *bounds
	sweep(t, func(m *simdisk.Medium) {
		s := format(t, m.Open(nil), header(1, 3*page))
		populate(t, s)
		before = exactly(s)
	}, func(tr *trial, d *simdisk.Handle) {
		acked := tr.strike(func() error { return Erase(d) })
		if s, err := open(tr, tr.m); err == nil && !acked {
			before.check(tr, s)
		} else if !errors.Is(err, ErrNoStore) {
			tr.Fatalf("Open returned %v", err)
		}
	})
}

func TestCommitsUnderFaults(t *testing.T) {
	sweep(t, func(m *simdisk.Medium) {
		populate(t, format(t, m.Open(nil), header(1, 40*page+100)))
	}, func(tr *trial, d *simdisk.Handle) {
		s, err := Open(d)
		must(tr, err)
		want := exactly(s)
		commitMaps := func(count uint64) error {
			for i := range NumMaps {
				want.tried(i, s.Map(i))
			}
			err := s.PrepareMaps(allMaps, count).Write()
			if err == nil {
				want = exactly(s)
			}
			return err
		}
		tr.strike(func() error {
			// Pages go from each of clean, mixed and full to each other.
			s.Map(0).Clear(0, page+9)
			s.Map(0).Set(5*page-1, 6*page)
			s.Map(1).Set(0, page)
			s.Map(1).Clear(page, 2*page)
			s.Map(1).Set(2*page+9000, 2*page+20000)
			s.Map(4).Clear(40, 42)
			s.Map(1).Set(39*page, 39*page+1)
			if err := commitMaps(8); err != nil {
				return err
			}
			want.states = append(want.states, record(2))
			if err := s.PrepareState(record(2), 9).Write(); err != nil {
				return err
			}
			want = exactly(s)
			s.Map(0).Set(77, 78) // the page's block still holds older bits
			return commitMaps(10)
		})
		s = mustOpen(tr, tr.m)
		tr.checkUndamaged(s)
		want.check(tr, s)
	})
}

func TestGrowUnderFaults(t *testing.T) { eachFormat(t, testGrowUnderFaults) }

func testGrowUnderFaults(t *testing.T, header func(byte, int64) Header) {
	const chunks = 2*page + 9
	for name, sizes := range map[string][]int64{
		"far":                {chunks, 3 * page},
		"into the maps":      {chunks, chunks + 20},
		"with maps below":    {chunks, chunks + 8, chunks + 16},
		"from a whole page":  {2 * page, 3 * page},
		"over earlier moves": {chunks, chunks + 8, 3 * page},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := sizes[len(sizes)-2], sizes[len(sizes)-1]
			data := bytes.Repeat([]byte{0xdd}, testChunk)
			sweep(t, func(m *simdisk.Medium) {
				s := format(t, m.Open(nil), header(1, sizes[0]))
				must(t, growTo(s, from, record(1), 1))
				s.Map(NumMaps-1).Set(0, bitmap.MaxLen)
				populate(t, s)
				m.Poke(data, DataOffset+(from-1)*testChunk)
			}, func(tr *trial, d *simdisk.Handle) {
				s, err := Open(d)
				must(tr, err)
				want := exactly(s)
				verify := func(chunks int64, state byte) {
					tr.Helper()
					want.states = [][]byte{record(state)}
					want.check(tr, s)
					got := make([]byte, testChunk)
					tr.m.Peek(got, DataOffset+(from-1)*testChunk)
					if s.Header() != header(1, chunks) || s.Map(0).Len() != chunks || s.Damaged() || !bytes.Equal(got, data) {
						tr.Fatalf("found %+v, damaged %v, data %.4x", s.Header(), s.Damaged(), got)
					}
					checkZeros(tr, tr.m, from*testChunk, chunks*testChunk)
				}
				acked := tr.strike(func() error { return growTo(s, to, record(2), 8) })
				if s = mustOpen(tr, tr.m); acked || s.Header().Size != from*testChunk {
					verify(to, 2)
				} else {
					verify(from, 1)
				}
				must(tr, growTo(s, to, record(3), 9))
				tr.m.PowerCut(tr.rng, false)
				s = mustOpen(tr, tr.m)
				verify(to, 3)
			})
		})
	}
}

// The first attempt leaves one superblock pointing at a place that the second reuses.
func TestGrowingAgainAfterHalfACommit(t *testing.T) {
	sweep(t, func(m *simdisk.Medium) {
		populate(t, format(t, m.Open(nil), header(1, 2*page-8)))
	}, func(tr *trial, _ *simdisk.Handle) {
		copies := 0
		s, err := Open(tr.m.Open(func(op simdisk.Op, off, n int64) error {
			if op == simdisk.OpWriteDurable && off < DataOffset {
				if copies++; copies == 2 {
					return errors.New("the second copy fails")
				}
			}
			return tr.hook(op, off, n)
		}))
		must(tr, err)
		want := exactly(s)
		if growTo(s, 2*page, record(1), 8) == nil {
			tr.Fatalf("the first attempt succeeded")
		}
		tr.strike(func() error { return growTo(s, 2*page+8, record(1), 9) })
		s = mustOpen(tr, tr.m)
		if want.check(tr, s); s.Damaged() {
			tr.Fatalf("the store is damaged")
		}
	})
}

func checkBlankTable(t fataler, m *simdisk.Medium, s *Store) {
	t.Helper()
	table := s.SumPlace()
	checkZeros(t, m, table.Offset-DataOffset, table.Offset-DataOffset+table.Size())
}

func TestUpgradeUnderFaults(t *testing.T) {
	old := header(1, 2*page+9)
	sweep(t, func(m *simdisk.Medium) {
		s := format(t, m.Open(nil), old)
		populate(t, s)
		m.Poke(record(0xee), s.SumPlaceAfterUpgrade().Offset) // as on a used device
	}, func(tr *trial, d *simdisk.Handle) {
		s, err := Open(d)
		must(tr, err)
		want := exactly(s)
		acked := tr.strike(func() error { return upgrade(s, record(1), 8) })
		s = mustOpen(tr, tr.m)
		if !acked && s.Header() == old {
			want.check(tr, s)
			must(tr, upgrade(s, record(1), 9))
			tr.m.PowerCut(tr.rng, false)
			s = mustOpen(tr, tr.m)
		}
		want.check(tr, s)
		if s.Header() != withSums(old) || s.Summed() != 0 || s.Damaged() {
			tr.Fatalf("found %+v, summed up to %d, damaged %v", s.Header(), s.Summed(), s.Damaged())
		}
		checkBlankTable(tr, tr.m, s)
	})
}

func TestTheProgressOfAnUpgradeIsCommittedAndNeverFalls(t *testing.T) {
	m, s := populated(t, simdisk.Options{})
	must(t, upgrade(s, record(1), 8))
	s.SetSummed(500)
	s.SetSummed(400)
	if got := s.Summed(); got != 0 {
		t.Errorf("before the commit: %d", got)
	}
	must(t, s.PrepareState(record(1), 9).Write())
	s = mustOpen(t, m)
	must(t, growTo(s, 3*page, record(1), 10))
	must(t, s.PrepareState(record(1), 11).Write())
	if got := mustOpen(t, m).Summed(); got != 500 {
		t.Errorf("after a restart and a growth: %d", got)
	}
}

// Whichever place the superblock names after a crash must hold the table.
func TestGrowUnderFaultsKeepsTheTable(t *testing.T) {
	const size = 3 * page * testChunk
	sweep(t, func(m *simdisk.Medium) {
		s := format(t, m.Open(nil), withSums(header(1, 2*page)))
		m.Poke(record(0xee), s.SumPlace().Offset)
		m.Poke(record(0xee), s.SumPlaceAfterGrow(size).Offset)
	}, func(tr *trial, d *simdisk.Handle) {
		s, err := Open(d)
		must(tr, err)
		tr.strike(func() error { return growTo(s, size/testChunk, record(1), 8) })
		got := make([]byte, MaxState)
		tr.m.Peek(got, mustOpen(tr, tr.m).SumPlace().Offset)
		if !bytes.Equal(got, record(0xee)) {
			tr.Fatalf("the table begins %.4x", got)
		}
	})
}
