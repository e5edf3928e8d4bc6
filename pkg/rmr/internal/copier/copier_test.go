package copier

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

var errBroken = errors.New("broken")

// memory is a disk whose holes are its sectors of zeros.
type memory struct {
	mu        sync.Mutex
	data      []byte
	noHoles   bool
	changes   int
	failAfter int // changes, if not 0
	unflushed bool
}

func (m *memory) Size() int64 { return int64(len(m.data)) }

func (m *memory) ReadAt(p []byte, off int64) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return bytes.NewReader(m.data).ReadAt(p, off)
}

func (m *memory) Extent(off, limit int64) (int64, bool, error) {
	if m.noHoles {
		return limit, false, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return sectorMap(func(s span) bool { return bytes.Equal(m.data[s.from:s.to], zeroBlock[:s.length()]) })(off, limit)
}

func (m *memory) WriteAt(p []byte, off int64) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failAfter > 0 && m.changes >= m.failAfter {
		return 0, errBroken
	}
	if off%blockSize != 0 {
		return 0, errors.New("unaligned")
	}
	m.changes++
	m.unflushed = true
	return copy(m.data[off:off+int64(len(p))], p), nil
}

func (m *memory) Zero(off, n int64) error {
	_, err := m.WriteAt(make([]byte, n), off)
	return err
}

func (m *memory) Flush() error {
	m.unflushed = false
	return nil
}

func (m *memory) clone() *memory { return &memory{data: slices.Clone(m.data), noHoles: m.noHoles} }

// with returns a copy in which a range is filled with one byte.
func (m *memory) with(fill byte, from, to int) *memory {
	c := m.clone()
	copy(c.data[from:to], bytes.Repeat([]byte{fill}, to-from))
	return c
}

func sectorMap(marked func(span) bool) Map {
	return func(off, limit int64) (int64, bool, error) {
		at := func(n int64) bool { return marked(span{off + n, off + min(n+sectorSize, limit)}) }
		n, first := int64(sectorSize), at(0)
		for n < limit && at(n) == first {
			n += sectorSize
		}
		return min(n, limit), first, nil
	}
}

func differences(older, newer *memory) Map {
	return sectorMap(func(s span) bool {
		return s.to > older.Size() || !bytes.Equal(older.data[s.from:s.to], newer.data[s.from:s.to])
	})
}

func increment(older, newer *memory) Increment {
	return Increment{Older: older, Newer: newer, Changed: differences(older, newer)}
}

// drawChanges overwrites some ranges with data or with zeros.
func drawChanges(t *rapid.T, m *memory) *memory {
	m = m.clone()
	for range rapid.IntRange(0, 6).Draw(t, "ranges") {
		from := rapid.IntRange(0, len(m.data)-1).Draw(t, "from")
		to := rapid.IntRange(from, len(m.data)).Draw(t, "to")
		m = m.with(rapid.ByteRange(0, 3).Draw(t, "fill"), from, to)
	}
	return m
}

func drawDisk(t *rapid.T, size int) *memory {
	return drawChanges(t, &memory{data: make([]byte, size), noHoles: rapid.Bool().Draw(t, "no holes")})
}

func TestAWholeCopyEqualsItsSource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, pieceSize+20*blockSize).Draw(t, "size")
		from, to := drawDisk(t, size), drawDisk(t, size+rapid.IntRange(0, 9000).Draw(t, "more"))
		want := slices.Concat(from.data, to.data[size:])
		var last [2]int64
		result, err := Whole(context.Background(), to, from, Config{Progress: func(done, total int64) { last = [2]int64{done, total} }})
		if err != nil || !bytes.Equal(to.data, want) || to.unflushed {
			t.Fatalf("error %v, equal %t, unflushed %t", err, bytes.Equal(to.data, want), to.unflushed)
		}
		var dataBytes int64
		for block := range slices.Chunk(from.data, blockSize) {
			if !startsWithZeros(block) {
				dataBytes += int64(len(block))
			}
		}
		if result.Written != dataBytes || last != [2]int64{from.Size(), from.Size()} {
			t.Fatalf("wrote %d of %d bytes of data, and the progress ended at %v", result.Written, dataBytes, last)
		}
	})
}

func TestChangesCanBeCopiedAgainAfterAFailure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		older := drawDisk(t, sectorSize*rapid.IntRange(1, 600).Draw(t, "sectors"))
		grown := older.clone()
		grown.data = append(grown.data, make([]byte, sectorSize*rapid.IntRange(0, 100).Draw(t, "more"))...)
		newer := drawChanges(t, grown)
		to := grown.with(11, len(older.data), len(grown.data))
		cfg := Config{CompareAll: rapid.Bool().Draw(t, "compare all")}
		to.failAfter = rapid.IntRange(1, 4).Draw(t, "fail after")
		_, err := Changes(context.Background(), to, increment(older, newer), cfg)
		if errors.Is(err, errBroken) {
			to.failAfter = 0
			_, err = Changes(context.Background(), to, increment(older, newer), cfg)
		}
		if err != nil || !bytes.Equal(to.data, newer.data) || to.unflushed {
			t.Fatalf("error %v, equal %t, unflushed %t", err, bytes.Equal(to.data, newer.data), to.unflushed)
		}
	})
}

func TestAWrongBaseIsRefused(t *testing.T) {
	const mib, size = 1 << 20, 4 << 20
	empty := &memory{data: make([]byte, size)}
	earlier := empty.with(12, mib, 3*mib)
	older := earlier.with(13, mib+70_000, mib+70_001)
	newer := older.with(14, 2*mib, 2*mib+100_000)
	later := newer.with(15, mib+900_000, mib+900_001)
	cutShort := older.clone()
	clear(cutShort.data[3*mib-blockSize:])
	for _, test := range []struct {
		name       string
		target     *memory
		compareAll bool
	}{
		{"nothing", empty, false},
		{"an earlier snapshot", earlier, false},
		{"a later snapshot", later, false},
		{"a copy that was cut short", cutShort, false},
		{"data in a hole", older.with(16, size-30_000, size-20_000), false},
		{"other data where the changes go", older.with(17, 2*mib, 2*mib+100_000), false},
		{"one byte in data", older.with(18, mib+500_000, mib+500_001), true},
		{"one byte in a hole", &memory{data: older.with(19, 500_000, 500_001).data, noHoles: true}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			inc := increment(older, newer)
			inc.Nearby = []Map{differences(earlier, older), differences(newer, later)}
			to := test.target.clone()
			beforeWrite := func() error { return errors.New("it would write") }
			_, err := Changes(t.Context(), to, inc, Config{CompareAll: test.compareAll, BeforeWrite: beforeWrite})
			if !errors.Is(err, ErrWrongBase) || to.changes > 0 {
				t.Errorf("error %v, after %d changes", err, to.changes)
			}
		})
	}
}

func TestAnEmptyTargetIsRefusedOnDisksWithoutHoles(t *testing.T) {
	empty := &memory{data: make([]byte, 4<<20), noHoles: true}
	older := empty.with(20, 100_000, 100_001)
	_, err := Changes(t.Context(), empty, increment(older, older), Config{})
	if !errors.Is(err, ErrWrongBase) {
		t.Errorf("got %v", err)
	}
}

func TestARefusalWritesNothing(t *testing.T) {
	from := &memory{data: []byte("data")}
	to := &memory{data: []byte("abc")}
	if _, err := Whole(t.Context(), to, from, Config{}); err == nil || to.changes > 0 {
		t.Errorf("a small target: error %v, after %d changes", err, to.changes)
	}
	to.data = []byte("abcd")
	_, err := Whole(t.Context(), to, from, Config{BeforeWrite: func() error { return errBroken }})
	if !errors.Is(err, errBroken) || to.changes > 0 {
		t.Errorf("BeforeWrite: error %v, after %d changes", err, to.changes)
	}
}

func TestLastMarked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		blocks := rapid.SliceOfN(rapid.Bool(), 1, 40).Draw(t, "blocks")
		m := sectorMap(func(s span) bool { return blocks[s.from/blockSize] })
		var want int64
		for i, marked := range blocks {
			if marked {
				want = int64(i+1)*blockSize - 1
			}
		}
		got, found, err := m.lastMarked(context.Background(), span{0, int64(len(blocks)) * blockSize})
		if err != nil || got != want || found != slices.Contains(blocks, true) {
			t.Fatalf("got %d, %t, %v; want %d", got, found, err, want)
		}
	})
}
