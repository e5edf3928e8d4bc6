package simdisk_test

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

const size = 64 << 40

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// rig speaks in letters, each of which stands for a sector full of it. A dot is zeros.
type rig struct {
	*simdisk.Medium
	t      *testing.T
	d      *simdisk.Handle
	rng    *rand.Rand
	during func() error // runs in the hook of the next operation
}

func newRig(t *testing.T, seed uint64) *rig {
	r := &rig{Medium: simdisk.New(simdisk.Options{Size: size, Seed: seed}), t: t, rng: rand.New(rand.NewPCG(seed, 1))}
	r.d = r.Open(func(simdisk.Op, int64, int64) error {
		f := r.during
		if r.during = nil; f == nil {
			return nil
		}
		return f()
	})
	return r
}

func sectors(letters string) (p []byte) {
	for _, c := range []byte(letters) {
		p = append(p, bytes.Repeat([]byte{c}, 512)...)
	}
	return p
}

func (r *rig) write(letters string)   { must(r.t, r.d.WriteAt(sectors(letters), 0)) }
func (r *rig) durably(letters string) { must(r.t, r.d.WriteDurable(sectors(letters), 0)) }
func (r *rig) cut()                   { r.PowerCut(r.rng, false) }
func (r *rig) failNext()              { r.during = func() error { return syscall.EIO } }

// show returns the first two sectors, with a question mark for garbage.
func (r *rig) show() (s string) {
	p := make([]byte, 1024)
	must(r.t, r.Open(nil).ReadAt(p, 0))
	for sector := range slices.Chunk(p, 512) {
		if bytes.Count(sector, sector[:1]) != 512 {
			s += "?"
		} else {
			s += string(rune(max(sector[0], '.')))
		}
	}
	return s
}

// Each story must end in every one of its outcomes under some seed, and in no other.
func TestFirstDifference(t *testing.T) {
	a, b := simdisk.New(simdisk.Options{}), simdisk.New(simdisk.Options{})
	a.Poke(make([]byte, 4096), 0) // zeros are the same as a hole
	b.Poke([]byte{1}, 9000)
	if at, differ := a.FirstDifference(b, 100, 8900); differ {
		t.Errorf("a difference at %d, before the only one", at)
	}
	if at, differ := a.FirstDifference(b, 100, 8901); !differ || at != 9000 {
		t.Errorf("got %d, %v, want 9000", at, differ)
	}
}

func TestOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		story func(*rig)
		want  []string
	}{
		"a kill keeps the cache": {func(r *rig) { r.write("aa"); r.Kill() }, []string{"aa"}},
		"a flush survives":       {func(r *rig) { r.write("aa"); must(r.t, r.d.Sync()); r.cut() }, []string{"aa"}},
		"any version of each sector": {func(r *rig) { r.durably("aa"); r.write("bb"); r.write("c"); r.cut() },
			[]string{"aa", "ab", "ba", "bb", "ca", "cb"}},
		"a durable write covers itself alone": {func(r *rig) { r.write("aa"); r.durably("b"); r.cut() }, []string{"b.", "ba"}},
		"an unflushed punch": {func(r *rig) { r.durably("aa"); must(r.t, r.d.Zero(0, size, true)); r.cut() },
			[]string{"..", ".a", "a.", "aa"}},
		"a flush covers what came before it": {func(r *rig) {
			r.write("aa")
			r.during = func() error { r.write("b"); return nil }
			must(r.t, r.d.Sync())
			r.cut()
		}, []string{"aa", "ba"}},
		"a flush does not undo a durable write": {func(r *rig) {
			r.write("aa")
			r.during = func() error { r.durably("b"); return nil }
			must(r.t, r.d.Sync())
			r.cut()
		}, []string{"ba"}},
		"a failed flush is readable": {func(r *rig) { r.write("aa"); r.failNext(); wantError(r.t, r.d.Sync(), syscall.EIO) }, []string{"aa"}},
		"no later flush saves it": {func(r *rig) {
			r.write("aa")
			r.failNext()
			wantError(r.t, r.d.Sync(), syscall.EIO)
			r.write("b")
			must(r.t, r.d.Sync())
			r.cut()
		}, []string{"b."}},
		"dropping the cache keeps only dirty data": {func(r *rig) {
			r.write("aa")
			r.failNext()
			wantError(r.t, r.d.Sync(), syscall.EIO)
			r.write("b")
			must(r.t, r.d.DropCache())
		}, []string{"b."}},
		"a failed write": {func(r *rig) { r.failNext(); wantError(r.t, r.d.WriteAt(sectors("aa"), 0), syscall.EIO) },
			[]string{"..", ".a", "a.", "aa"}},
		"a failed zeroing": {func(r *rig) { r.write("aa"); r.failNext(); wantError(r.t, r.d.Zero(0, size, true), syscall.EIO) },
			[]string{"..", "aa"}},
		"a refused try": {func(r *rig) { r.failNext(); r.d.TryWriteAt(sectors("aa"), 0) }, []string{".."}},
		"a kill in the hook": {func(r *rig) {
			r.during = func() error { r.Kill(); r.cut(); return syscall.EIO }
			wantError(r.t, r.d.WriteDurable(sectors("aa"), 0), simdisk.ErrKilled)
			wantError(r.t, r.d.WriteAt(sectors("bb"), 0), simdisk.ErrKilled)
		}, []string{".."}},
		"a cut in a durable write": {func(r *rig) {
			r.during = func() error { r.cut(); return nil }
			wantError(r.t, r.d.WriteDurable(sectors("aa"), 0), simdisk.ErrKilled)
		}, []string{"..", ".a", "a.", "aa"}},
		"a tear": {func(r *rig) {
			r.durably("aa")
			r.during = func() error { r.PowerCut(r.rng, true); return nil }
			wantError(r.t, r.d.WriteDurable(sectors("b"), 0), simdisk.ErrKilled)
		}, []string{"?a", "aa", "ba"}},
		"a poke is durable": {func(r *rig) { r.write("aa"); r.Poke(sectors("b"), 0); r.cut() }, []string{"b.", "ba"}},
		"a snapshot holds the cache": {func(r *rig) {
			r.write("a")
			s := r.Snapshot()
			r.durably("bb")
			r.Restore(s)
			wantError(r.t, r.d.Sync(), simdisk.ErrKilled)
			r.Poke(sectors("cc"), 0)
			r.Restore(s)
			r.cut()
		}, []string{"..", "a."}},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]bool{}
			for seed := range uint64(150) {
				r := newRig(t, seed)
				c.story(r)
				seen[r.show()] = true
			}
			if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, c.want) {
				t.Fatalf("the outcomes are %q, want %q", got, c.want)
			}
		})
	}
}

func TestAPowerCutReplays(t *testing.T) {
	image := func(seed uint64) []byte {
		r, p := newRig(t, seed), sectors(string(bytes.Repeat([]byte("a"), 200)))
		must(t, r.d.WriteAt(p, 0))
		r.cut()
		r.Peek(p, 0)
		return p
	}
	for seed := range uint64(10) {
		if first := image(seed); !bytes.Equal(first, image(seed)) {
			t.Fatalf("seed %d does not replay", seed)
		}
	}
}

func TestSpace(t *testing.T) {
	for _, cow := range []bool{false, true} {
		m := simdisk.New(simdisk.Options{Size: size, Limit: 8192, CopyOnWrite: cow})
		d := m.Open(nil)
		wantError(t, d.Reserve(1, 8192), syscall.ENOSPC)
		must(t, d.Reserve(4095, 2))
		wantError(t, d.WriteAt([]byte{1}, 8192), syscall.ENOSPC)
		must(t, d.Zero(0, size, false))
		must(t, d.Reserve(0, 8192))
		if err := d.WriteAt([]byte{1}, 0); errors.Is(err, syscall.ENOSPC) != cow {
			t.Fatalf("with copy-on-write %v, a write to reserved space gave %v", cow, err)
		}
		must(t, d.Zero(1, 8191, true))
		must(t, d.WriteAt([]byte{1}, size-1))
		m.SetLimit(0)
		if must(t, d.Reserve(0, size)); m.Used() != size {
			t.Fatalf("%d bytes are in use", m.Used())
		}
	}
}

func TestBadSectors(t *testing.T) {
	m := simdisk.New(simdisk.Options{Size: size, SectorSize: 4096})
	d, p := m.Open(nil), make([]byte, 4096)
	m.SetBad(8191, 2)
	must(t, d.ReadAt(p, 0))
	must(t, d.WriteAt(p[1:], 4096))
	wantError(t, d.ReadAt(p, 1), syscall.EIO)
	must(t, d.WriteAt(p, 4096))
	must(t, d.ReadAt(p, 4096))
	if d.TryReadAt(p, 8192) {
		t.Fatal("a bad sector was read")
	}
	must(t, d.Zero(8192, 4096, true))
	must(t, d.ReadAt(p, 8192))
}

func TestAgainstAModel(t *testing.T) {
	const pages = 16
	rng := rand.New(rand.NewPCG(1, 2))
	m := simdisk.New(simdisk.Options{})
	d, model := m.Open(nil), make([]byte, pages*4096)
	must(t, d.Grow(pages*4096))
	var filled, allocated [pages]bool
	for step := range 1500 {
		off := rng.Int64N(pages * 4096)
		n, op := 1+rng.Int64N(min(20_000, pages*4096-off)), rng.IntN(7)
		p := bytes.Repeat([]byte{byte(step)}, int(n))
		switch op {
		case 0:
			must(t, d.WriteAt(p, off))
		case 1:
			must(t, d.WriteDurable(p, off))
		case 2:
			must(t, d.Reserve(off, n))
		case 3, 4, 5:
			clear(p)
			must(t, d.Zero(off, n, op > 3))
		case 6:
			must(t, d.Sync())
			m.PowerCut(rng, true)
			d = m.Open(nil)
		}
		if op != 2 && op != 6 {
			copy(model[off:], p)
		}
		var used int64
		for i := range int64(pages) {
			if op <= 2 && i >= off/4096 && i*4096 < off+n {
				allocated[i], filled[i] = true, filled[i] || op < 2
			} else if (op == 4 || op == 5) && i*4096 >= off && (i+1)*4096 <= off+n {
				allocated[i], filled[i] = false, false
			}
			if allocated[i] {
				used += 4096
			}
		}
		got := make([]byte, len(model))
		if must(t, d.ReadAt(got, 0)); !bytes.Equal(got, model) || m.Used() != used {
			t.Fatalf("step %d: wrong content, or %d bytes in use for %d", step, m.Used(), used)
		}
		end := off / 4096
		for end < pages && filled[end] == filled[off/4096] {
			end++
		}
		if n, hole, err := d.Extent(off, size); n != end*4096-off || hole == filled[off/4096] {
			t.Fatalf("step %d: Extent(%d) = %d, %v, %v", step, off, n, hole, err)
		}
	}
}
