package store

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

func populated(t fataler, o simdisk.Options) (*simdisk.Medium, *Store) {
	m := simdisk.New(o)
	s := format(t, m.Open(nil), header(1, 2*page+5000))
	populate(t, s)
	return m, s
}

// editSuper changes a copy of the superblock, and gives it a good checksum.
func editSuper(m *simdisk.Medium, i int64, edit func(p []byte)) {
	p := make([]byte, blockSize)
	m.Peek(p, i*copyStride)
	edit(p)
	le.PutUint32(p[sbCRC:], superSum(p))
	m.Poke(p, i*copyStride)
}

func TestDamageToAnyOneSectorIsSurvived(t *testing.T) {
	for _, sector := range []int64{512, 4096} {
		m, s := populated(t, simdisk.Options{SectorSize: int(sector)})
		want, snapshot, a := exactly(s), m.Snapshot(), s.committed().area
		foreign := simdisk.New(simdisk.Options{})
		format(t, foreign.Open(nil), header(2, s.Map(0).Len()))

		damages := map[string]func(p []byte, off int64){
			"zeros":       func(p []byte, _ int64) { clear(p) },
			"ones":        func(p []byte, _ int64) { copy(p, bytes.Repeat([]byte{0xff}, len(p))) },
			"a bit":       func(p []byte, off int64) { p[(sbVersion+off/sector*37)%sector] ^= 2 },
			"misdirected": func(p []byte, _ int64) { m.Peek(p, a.summaryOff(NumMaps-1, 0)) },
			"unreadable":  nil,
			"foreign": func(p []byte, off int64) {
				if off >= a.off {
					foreign.Peek(p, off)
				}
			},
		}
		noticed := map[string]int{}
		for _, r := range [][2]int64{{0, blockSize}, {copyStride, copyStride + blockSize}, {a.off, a.end()}} {
			for off := r[0]; off < r[1]; off += sector {
				for kind, damage := range damages {
					tr := &trial{t: t, name: fmt.Sprintf("%s in %d bytes at %d", kind, sector, off)}
					m.Restore(snapshot)
					if p := make([]byte, sector); damage == nil {
						m.SetBad(off, sector)
					} else {
						m.Peek(p, off)
						damage(p, off)
						m.Poke(p, off)
					}
					s := mustOpen(tr, m)
					want.check(tr, s)
					if !s.Damaged() {
						continue
					}
					noticed[kind]++
					must(tr, s.PrepareMaps(allMaps, 8).Write())
					mended := mustOpen(tr, m)
					exactly(s).check(tr, mended)
					if off < a.off || mended.Damaged() {
						tr.Fatalf("the maps are damaged, or stay so after a commit")
					}
				}
			}
		}
		if len(noticed) != len(damages) {
			t.Errorf("some kinds of damage were never noticed: %v", noticed)
		}
	}
}

func TestACommitMendsTheSuperblock(t *testing.T) {
	for i := range int64(2) {
		m, _ := populated(t, simdisk.Options{})
		m.SetBad(i*copyStride, 1)
		s := mustOpen(t, m)
		s.Map(0).Set(100, 101)
		must(t, s.PrepareMaps(1, 8).Write())
		m.SetBad((1-i)*copyStride, 1)
		exactly(s).check(t, mustOpen(t, m))
	}
}

func TestRefusals(t *testing.T) {
	both := func(edit func(p []byte)) func(*simdisk.Medium) {
		return func(m *simdisk.Medium) { editSuper(m, 0, edit); editSuper(m, 1, edit) }
	}
	version := func(p []byte) { le.PutUint32(p[sbVersion:], 7) }
	for name, c := range map[string]struct {
		spoil func(*simdisk.Medium)
		want  error
		says  []string
	}{
		"a later version":          {both(version), ErrVersion, []string{"version 7", "version 1"}},
		"half an upgrade":          {func(m *simdisk.Medium) { editSuper(m, 1, version) }, ErrVersion, []string{"version 7", "version 1"}},
		"a required feature":       {both(func(p []byte) { p[sbRequired] = 4 }), ErrVersion, []string{"0x4"}},
		"no magic":                 {both(func(p []byte) { p[0] = 0 }), ErrNoStore, nil},
		"maps inside the data":     {both(func(p []byte) { le.PutUint64(p[sbMapOffset:], DataOffset) }), ErrDamaged, nil},
		"a table beyond the reach": {both(func(p []byte) { le.PutUint32(p[sbVersion:], Format2) }), ErrDamaged, nil},
		"an endless state":         {both(func(p []byte) { le.PutUint16(p[sbStateLen:], 0xffff) }), ErrDamaged, nil},
		"two bad checksums":        {func(m *simdisk.Medium) { m.Poke([]byte{9}, 600); m.Poke([]byte{9}, copyStride+600) }, ErrDamaged, nil},
		"unreadable superblocks":   {func(m *simdisk.Medium) { m.SetBad(0, DataOffset) }, syscall.EIO, nil},
		"a disk that is too short": {both(func(p []byte) {
			le.PutUint64(p[sbMapOffset:], 1<<40)
			le.PutUint64(p[sbReach:], 1<<41)
		}), ErrDamaged, []string{"truncated"}},
	} {
		m, _ := populated(t, simdisk.Options{})
		c.spoil(m)
		_, err := open(t, m)
		if !errors.Is(err, c.want) {
			t.Fatalf("%s: got %v, want %v", name, err, c.want)
		}
		for _, s := range c.says {
			if !strings.Contains(err.Error(), s) {
				t.Errorf("%s: no %q in %q", name, s, err)
			}
		}
	}
}

func TestADiskThatGoesIsNotDamage(t *testing.T) {
	m, _ := populated(t, simdisk.Options{})
	for good, failed := 0, true; failed; good++ {
		reads := 0
		s, err := Open(m.Open(func(simdisk.Op, int64, int64) error {
			if reads++; reads > good {
				return syscall.EIO
			}
			return nil
		}))
		if failed = reads > good; failed != errors.Is(err, syscall.EIO) || err == nil && s.Damaged() {
			t.Fatalf("after %d good reads of %d: %v", good, reads, err)
		}
	}
}

// FuzzOpen repairs checksums if asked, or no input would get past them.
func FuzzOpen(f *testing.F) {
	m, s := populated(f, simdisk.Options{})
	snapshot, a, seed := m.Snapshot(), s.committed().area, s.seed
	super := make([]byte, sbName)
	m.Peek(super, 0)
	f.Add(super, []byte{}, uint8(0), uint8(0))
	f.Add(super, []byte{0xaa, 0x55}, uint8(8), uint8(7))
	for _, field := range []int{sbSize, sbChunkSize, sbMapOffset, sbMapBits, sbReach, sbNameLen} {
		for _, value := range []uint64{0, 1 << 29, 1<<63 - 1, 1<<64 - 1} {
			p := bytes.Clone(super)
			le.PutUint64(p[field:], value)
			f.Add(p, []byte{0xff}, uint8(48), uint8(15))
		}
	}
	for _, summed := range []uint64{0, 1000, AllSummed, 1<<64 - 1} {
		p := make([]byte, sbState)
		m.Peek(p, 0)
		le.PutUint32(p[sbVersion:], Format2)
		le.PutUint64(p[sbSummed:], summed)
		f.Add(p, []byte{}, uint8(0), uint8(3)) // its reach falls short of the table
		p = bytes.Clone(p)
		le.PutUint64(p[sbReach:], 1<<40)
		f.Add(p, []byte{}, uint8(0), uint8(11))
	}
	f.Fuzz(func(t *testing.T, super, payload []byte, sector, flags uint8) {
		m := simdisk.New(simdisk.Options{})
		m.Restore(snapshot)
		for i := range int64(2) {
			if m.Poke(super[:min(len(super), blockSize)], i*copyStride); flags>>i&1 != 0 {
				editSuper(m, i, func([]byte) {})
			}
		}
		p, off := make([]byte, sectorSize), a.off+int64(sector)*sectorSize%a.mapsSize()
		if copy(p, payload); flags&4 != 0 {
			seal(p, seed, off, 1)
		}
		m.Poke(p, off)
		if flags&8 != 0 {
			must(t, m.Open(nil).Grow(1<<62))
		}

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s, err := open(t, m)
		runtime.ReadMemStats(&after)
		// Six page tables of the greatest length, built by appending, take less.
		if grown := after.TotalAlloc - before.TotalAlloc; grown > 32<<20 {
			t.Fatalf("Open allocated %d bytes", grown)
		}
		if err != nil {
			if !errors.Is(err, ErrNoStore) && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrVersion) {
				t.Fatalf("an error of no known kind: %v", err)
			}
			return
		}
		s.Map(0).Set(0, 1)
		must(t, s.PrepareMaps(allMaps, 1).Write())
		again := mustOpen(t, m)
		for i := range NumMaps {
			if missing(s.Map(i), again.Map(i)) >= 0 || missing(again.Map(i), s.Map(i)) >= 0 {
				t.Fatalf("map %d does not read back", i)
			}
		}
	})
}
