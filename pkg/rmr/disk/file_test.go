package disk

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "rmr-disk-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func newFile(t testing.TB, dir string, mode Mode, size int64) *Disk {
	t.Helper()
	d := mustOpen(t, filepath.Join(dir, "vol.rmr"), Options{Mode: mode, Create: true})
	must(t, d.Grow(size))
	return d
}

// directDir returns a folder with direct I/O. /tmp may be a tmpfs, which had none before Linux 6.6.
func directDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/var/tmp", "rmr-disk-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func eachFile(t *testing.T, test func(*testing.T, *Disk)) {
	t.Run("buffered", func(t *testing.T) { test(t, newFile(t, t.TempDir(), Auto, testSize)) })
	t.Run("direct", func(t *testing.T) { test(t, newFile(t, directDir(t), Direct, testSize)) })
	t.Run("tmpfs", func(t *testing.T) { test(t, newFile(t, memoryDir(t), Auto, testSize)) })
}

func allocated(t testing.TB, d *Disk) int64 {
	n, err := d.Allocated()
	must(t, err)
	return n
}

func wantExtent(t *testing.T, d *Disk, off, limit, wantN int64, wantHole bool) {
	t.Helper()
	if n, hole, err := d.Extent(off, limit); err != nil || n != wantN || hole != wantHole {
		t.Fatalf("Extent(%d, %d) = %d, %v, %v; want %d, %v", off, limit, n, hole, err, wantN, wantHole)
	}
}

func TestFiles(t *testing.T) { eachFile(t, testContract) }

func TestAFileSystemWithoutOffloads(t *testing.T) {
	d := newFile(t, t.TempDir(), Auto, testSize)
	d.space.noReserve.Store(true)
	d.zeroing.noPunch.Store(true)
	d.zeroing.noZeroRange.Store(true)
	if must(t, d.Zero(0, testSize, true)); allocated(t, d) != 0 {
		t.Fatal("zeroing a hole took space")
	}
	testContract(t, d)
}

func TestSpace(t *testing.T) { eachFile(t, testSpace) }

func testSpace(t *testing.T, d *Disk) {
	for i, step := range []struct {
		do   func() error
		want int64
	}{
		{func() error { return d.Reserve(8191, 2) }, 8192},
		{func() error { return d.Reserve(0, 1<<20) }, 1 << 20},
		{func() error { return d.Zero(0, 1<<20, false) }, 1 << 20},
		{func() error { return d.Zero(4000, 8192+96, true) }, 1<<20 - 8192},
		{func() error { return d.Reserve(0, 1<<20) }, 1 << 20},
		{func() error { return d.Zero(0, testSize, true) }, 0},
	} {
		must(t, step.do())
		if extra := allocated(t, d) - step.want; extra != 0 && extra != 4096 { // a block of the extent tree
			t.Fatalf("step %d left %d bytes allocated, want %d", i, allocated(t, d), step.want)
		}
	}

	// Space that is freed behind the disk's back shows whether Reserve asks again.
	must(t, d.Reserve(0, 1<<20))
	must(t, d.fallocate(unix.FALLOC_FL_PUNCH_HOLE, 0, 1<<20))
	if must(t, d.Reserve(4096, 500_000)); allocated(t, d) > 4096 {
		t.Fatal("Reserve did not remember")
	}
}

func TestExtent(t *testing.T) {
	eachFile(t, func(t *testing.T, d *Disk) {
		const m, testSize = 1 << 20, 4 << 20
		must(t, d.Grow(testSize))
		wantExtent(t, d, 5, 1<<40, testSize-5, true)
		must(t, d.WriteAt(fill(1, 2*m), m))
		for range 2 { // found, and then remembered
			wantExtent(t, d, 1, testSize, m-1, true)
			wantExtent(t, d, 3*m-8193, 65536, 8193, false)
			wantExtent(t, d, m+1, 10_000, 10_000, false)
			wantExtent(t, d, m, testSize, 2*m, false)
		}
		must(t, d.Zero(2*m, 65536, true))
		wantExtent(t, d, m, testSize, m, false)
		wantExtent(t, d, 2*m, testSize, 65536, true)
		_, _, err := d.Extent(testSize, 1)
		wantError(t, err, unix.EINVAL)
	})
}

func TestTries(t *testing.T) {
	p := alignedBytes(8192, 4096)
	memory := newFile(t, memoryDir(t), Auto, testSize)
	if n := testing.AllocsPerRun(10, func() {
		if !memory.TryWriteAt(p, 512) || !memory.TryWriteAt(p[:4096], 0) || !memory.TryReadAt(p, 0) {
			t.Fatal("tmpfs made a request wait")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
	direct := newFile(t, directDir(t), Direct, testSize)
	must(t, direct.Reserve(0, testSize))
	if must(t, direct.WriteAt(p, 0)); !direct.inMemory() && (direct.TryReadAt(p, 0) || direct.TryWriteAt(p, 0)) {
		t.Error("direct I/O claims not to wait")
	}
}

func TestDirectIOAtARaggedEnd(t *testing.T) {
	d := newFile(t, directDir(t), Direct, 5000)
	wantContent(t, d, 4990, make([]byte, 10))
	must(t, d.WriteAt(fill(7, 5), 4990))
	wantContent(t, d, 4990, append(fill(7, 5), 0, 0, 0, 0, 0))
}

func TestOpen(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "vol.rmr")
	_, err := Open(path, Options{})
	wantError(t, err, fs.ErrNotExist)

	d := newFile(t, dir, Auto, 4096)
	must(t, d.WriteAt([]byte("kept"), 0))
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || d.IsDevice() || d.Mode() != Buffered || d.SectorSize() != 512 {
		t.Fatalf("a new file is %v, %v: %v", info, d.Mode(), err)
	}
	_, err = Open(path, Options{Create: true})
	if wantError(t, err, ErrInUse); !strings.Contains(err.Error(), path) {
		t.Errorf("%q does not name the file", err)
	}

	reader := mustOpen(t, path, Options{ReadOnly: true})
	must(t, d.Grow(8192))
	wantContent(t, reader, 8000, []byte{0})
	for _, err := range []error{reader.WriteAt([]byte{1}, 0), reader.WriteDurable([]byte{1}, 0), reader.Zero(0, 1, true), reader.Grow(1 << 20)} {
		wantError(t, err, unix.EROFS)
	}
	must(t, d.Close())
	wantError(t, d.Sync(), fs.ErrClosed)
	wantContent(t, mustOpen(t, path, Options{Create: true}), 0, []byte("kept"))

	pipe := filepath.Join(dir, "pipe")
	must(t, unix.Mkfifo(pipe, 0o600))
	for _, path := range []string{dir, pipe} {
		if _, err := Open(path, Options{ReadOnly: true}); err == nil || !strings.Contains(err.Error(), "neither") {
			t.Errorf("opening %s: %v", path, err)
		}
	}
}

func TestTheLockOutlastsCallsUnderWay(t *testing.T) {
	d := newFile(t, t.TempDir(), Auto, 4096)
	must(t, d.begin(0, 0, true))
	must(t, d.Close())
	_, err := Open(d.path, Options{})
	wantError(t, err, ErrInUse)
	d.leave()
	mustOpen(t, d.path, Options{})
}

func TestDurableWritesShareNoDescriptor(t *testing.T) {
	d := newFile(t, t.TempDir(), Auto, testSize)
	must(t, os.Rename(d.path, d.path+".moved"))
	held := map[int]bool{d.fd: true}
	for range maxDurable {
		held[d.durable.descriptors.get()] = true
	}
	if len(held) != maxDurable+1 {
		t.Fatalf("only %d descriptors", len(held))
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := d.WriteDurable([]byte{1}, 0); err != nil {
			t.Error(err)
		}
	})
	delete(held, d.fd)
	for fd := range held {
		d.durable.descriptors.put(fd)
	}
	if wg.Wait(); d.durable.descriptors.count != maxDurable {
		t.Fatalf("%d descriptors are open", d.durable.descriptors.count)
	}
}

func TestZeroAllStopsWhenCancelled(t *testing.T) {
	d := newFile(t, memoryDir(t), Auto, 64<<40)
	must(t, d.WriteAt([]byte{1}, 64<<40-1))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	before := d.Progress()
	wantError(t, d.ZeroAll(ctx, func(done, _ int64) {
		if done > 0 {
			if cancel(); d.Progress() == before {
				t.Error("a step made no progress")
			}
		}
	}), context.Canceled)
	wantContent(t, d, 64<<40-1, []byte{1})
	must(t, d.ZeroAll(context.Background(), nil))
	wantExtent(t, d, 0, 64<<40, 64<<40, true)
}

func TestParseMode(t *testing.T) {
	for s, want := range map[string]Mode{"": Auto, "auto": Auto, "direct": Direct, "buffered": Buffered} {
		if got, err := ParseMode(s); got != want || err != nil || s != "" && got.String() != s {
			t.Errorf("ParseMode(%q) = %v, %v", s, got, err)
		}
	}
	if _, err := ParseMode("fast"); err == nil {
		t.Error("an unknown mode was accepted")
	}
}

func TestSignature(t *testing.T) {
	for _, c := range []struct {
		size, off   int64
		magic, want string
	}{
		{0, 0, "", ""},
		{3, 0, "XFS", ""},
		{testSize, 0, "RMRSTORE", ""},
		{testSize, 1<<20 + 1080, "\x53\xef", ""},
		{testSize, 0, "LUKS\xba\xbe", "LUKS"},
		{testSize, 512, "LABELONE", "LVM"},
		{testSize, 4096, mdMagic, "RAID"},
		{testSize + 512, testSize - 8192, mdMagic, "RAID"},
		{testSize + 512, testSize - 65536, mdMagic, "RAID"},
		{testSize, 510, "\x55\xaaEFI PART", "GPT"},
		{testSize, testSize - 512, "EFI PART", "GPT"},
		{512, 510, "\x55\xaa", "DOS"},
	} {
		d := newFile(t, t.TempDir(), Auto, c.size)
		must(t, d.WriteAt([]byte(c.magic), c.off))
		if got, err := d.Signature(); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%q at %d of %d is %q, want %q: %v", c.magic, c.off, c.size, got, c.want, err)
		}
	}
}

func BenchmarkTmpfs(b *testing.B) {
	const size = 256 << 20
	d, p := newFile(b, memoryDir(b), Auto, size+4096), make([]byte, 4096)
	zeros := make([]byte, 4096)
	must(b, d.WriteAt(fill(1, size), 0))
	must(b, d.Reserve(0, size))
	extent := func(limit int64) func(int64) bool {
		return func(off int64) bool {
			d.holes.filled.reset()
			_, hole, err := d.Extent(off, limit)
			return err == nil && !hole
		}
	}
	for _, c := range []struct {
		name string
		do   func(off int64) bool
	}{
		{"TryReadAt", func(off int64) bool { return d.TryReadAt(p, off) }},
		{"TryReadAt of zeros", func(int64) bool { return d.TryReadAt(zeros, size) }},
		{"TryWriteAt", func(off int64) bool { return d.TryWriteAt(p, off) }},
		{"Reserve", func(off int64) bool { return d.Reserve(off, 4096) == nil }},
		{"first Extent of 128 KiB", extent(128 << 10)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for off := int64(0); b.Loop(); off = (off + 4099*4096) % size {
				if !c.do(off) {
					b.Fatal("failed")
				}
			}
		})
	}
}
