//go:build integration

package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func reserveAndWrite(d *Disk, p []byte, off int64) error {
	if err := d.Reserve(off, int64(len(p))); err != nil {
		return err
	}
	return d.WriteAt(p, off)
}

func extents(t *testing.T, d *Disk) (n int) {
	must(t, d.Sync())
	_, count, _ := strings.Cut(command(t, "filefrag", d.path), ": ")
	_, err := fmt.Sscan(count, &n)
	must(t, err)
	return n
}

func TestAFileIsNeitherFragmentedNorFat(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		root := mountNew(t, fsType, 512)
		for _, c := range []struct {
			name                string
			size, length        int64
			writes              int
			mostExtents, factor int
		}{
			{"small writes fill it", 16 << 20, 4096, 4096, 400, 1},
			{"small writes fill a hundredth", 400 << 20, 4096, 1024, 1300, 5},
			{"small writes far apart", 64 << 30, 4096, 1000, 1000, 1},
			{"large writes far apart", 64 << 30, 68 << 10, 200, 200, 1},
		} {
			t.Run(fsType+"/"+c.name, func(t *testing.T) {
				dir, err := os.MkdirTemp(root, "")
				must(t, err)
				d := newFile(t, dir, Buffered, c.size)
				rng, written := rand.New(rand.NewPCG(1, 2)), map[int64]bool{}
				for len(written) < c.writes {
					place := rng.Int64N(c.size / c.length)
					written[place] = true
					must(t, reserveAndWrite(d, fill(1, c.length), place*c.length))
				}
				data, n := int64(c.writes)*c.length, extents(t, d)
				t.Logf("%d KiB of data take %d KiB in %d extents", data>>10, allocated(t, d)>>10, n)
				if n > c.mostExtents || allocated(t, d) > int64(c.factor)*data+128<<10 {
					t.Errorf("want at most %d extents, and %d times the data", c.mostExtents, c.factor)
				}
			})
		}
	}
}

func TestZeroingKeepsAThinDiskThin(t *testing.T) {
	const size = 32 << 20
	scatter := func(d *Disk) {
		for _, off := range []int64{5000, 1 << 20, 9<<20 - 100, size - 1} {
			must(t, d.WriteAt(fill(1, min(300, size-off)), off))
		}
	}
	t.Run("a file on ramfs", func(t *testing.T) {
		d := newFile(t, mount(t, "none", "ramfs", ""), Auto, size)
		scatter(d)
		before := allocated(t, d)
		must(t, d.Zero(0, size, true))
		if after := allocated(t, d); after != before {
			t.Errorf("it has grown from %d to %d bytes", before, after)
		}
		wantContent(t, d, 0, make([]byte, size))
	})
	t.Run("a device without the offload", func(t *testing.T) {
		file := image(t, memoryDir(t), size)
		d, below := mustOpen(t, loop(t, file), Options{}), mustOpen(t, file, Options{ReadOnly: true})
		d.zeroing.noPunch.Store(true)
		for _, zero := range []func() error{
			func() error { return d.Zero(0, size, true) },
			func() error { return d.ZeroAll(t.Context(), nil) },
		} {
			scatter(d)
			before := allocated(t, below)
			must(t, zero())
			if after := allocated(t, below); after != before {
				t.Errorf("it has grown from %d to %d bytes", before, after)
			}
			wantContent(t, d, 0, make([]byte, size))
		}
	})
}

// fillUp leaves no byte free, and returns what frees the space again.
func fillUp(t *testing.T, dir string) (free func()) {
	filler, err := os.CreateTemp(dir, "")
	must(t, err)
	for _, step := range []int{1 << 20, 4096} {
		for err = nil; err == nil; {
			_, err = filler.Write(make([]byte, step))
		}
		wantError(t, err, unix.ENOSPC)
	}
	must(t, filler.Close())
	return func() {
		must(t, os.Remove(filler.Name()))
		must(t, exec.Command("sync", "--file-system", dir).Run())
	}
}

func awaitRoom(t *testing.T, d *Disk) {
	for deadline := time.Now().Add(time.Minute); d.Reserve(0, 4096) != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("there is room, and Reserve refuses")
		}
	}
}

func TestAFullCopyOnWriteFileSystem(t *testing.T) {
	const m = 1 << 20
	dir := mountNew(t, "btrfs", 512)
	for _, c := range []struct {
		mode    Mode
		ballast fileSystem
	}{{Buffered, btrfs}, {Direct, btrfs}, {Buffered, zfs}} {
		d := newFile(t, dir, c.mode, testSize)
		d.data.cow.close()
		d.data.cow = newCopyOnWrite(c.ballast, d.path)
		testContract(t, d)
		must(t, d.WriteAt(fill(1, testSize), 0))
		must(t, d.Sync())

		free := fillUp(t, dir)
		wantError(t, d.Reserve(0, 4096), unix.ENOSPC)
		if c.mode == Buffered { // as if the file system had filled up just after Reserve
			for _, err := range []error{d.WriteDurable(fill(2, 65536), 0), d.WriteAt(fill(2, 65536), 0)} {
				if !isRefusal(err) || !errors.Is(err, unix.ENOSPC) {
					t.Fatalf("%v: a write got %v", c, err)
				}
			}
		}
		for i := range 100 {
			must(t, d.WriteMetadata(fill(byte(i), 4096), m))
		}
		freeRest := fillUp(t, dir) // others take what was given up
		must(t, d.WriteMetadata(fill(3, 4096), m))
		must(t, d.Zero(m+65536, 65536, true))
		must(t, d.Sync())
		wantError(t, d.Reserve(0, 4096), unix.ENOSPC)
		wantContent(t, d, 0, append(fill(1, m), fill(3, 4096)...))

		free()
		freeRest()
		awaitRoom(t, d)
		must(t, d.WriteDurable(fill(4, m), 0))
		if len(d.data.cow.ballast) != ballastPieces {
			t.Errorf("%v: the ballast has %d pieces", c, len(d.data.cow.ballast))
		}
		must(t, errors.Join(d.Close(), os.Remove(d.path)))
	}
}

// statfs does not count what is still in the page cache, so the margin need not stop these writers.
func TestWritersFillACopyOnWriteFileSystem(t *testing.T) {
	const writers, length = 16, 128 << 10
	d := newFile(t, mountNew(t, "btrfs", 512), Buffered, 1<<30)
	var refusedAt [writers]int64
	var wg sync.WaitGroup
	for w := range int64(writers) {
		wg.Go(func() {
			p := fill(1, length)
			for off := w * length; ; off += writers * length {
				refusedAt[w] = off
				if err := d.Reserve(off, length); err != nil {
					return
				}
				if err := d.WriteAt(p, off); err != nil {
					if !isRefusal(err) {
						t.Errorf("a write has failed half-way: %v", err)
					}
					return
				}
			}
		})
	}
	wg.Wait()
	must(t, d.WriteMetadata(fill(2, 4096), 1<<30-4096))
	must(t, d.Sync())
	for _, off := range refusedAt {
		wantContent(t, d, off-writers*length, fill(1, length))
		wantContent(t, d, off, make([]byte, length))
	}
}

func TestTheBallastFinishesAWriteThatHasBegun(t *testing.T) {
	dir := mountNew(t, "btrfs", 512)
	d := newFile(t, dir, Buffered, testSize)
	must(t, os.WriteFile(dir+"/small", fill(1, 512<<10), 0o600))
	fillUp(t, dir)
	must(t, os.Remove(dir+"/small"))
	must(t, d.WriteDurable(fill(2, testSize), 0))
	if len(d.data.cow.ballast) == ballastPieces {
		t.Fatal("the write needed no ballast")
	}
	wantContent(t, d, 0, fill(2, testSize))
}

func TestProgressOnBtrfsComesFromItsDevices(t *testing.T) {
	dir := mountNew(t, "btrfs", 512)
	d := newFile(t, dir, Buffered, testSize)
	d.progress.start()
	defer d.progress.finish()
	d.Progress()
	before := d.Progress()
	// A commit of the whole file system cleans none of this file's pages.
	must(t, os.WriteFile(dir+"/other", fill(1, testSize), 0o600))
	command(t, "sync", "--file-system", dir)
	if d.Progress() == before {
		t.Fatal("the device wrote, and there is no progress")
	}
}

func TestAnErrorIsForgottenWithTheCache(t *testing.T) {
	device := loop(t, image(t, mount(t, "none", "tmpfs", "size=64k"), testSize))
	d := mustOpen(t, device, Options{Mode: Buffered})
	must(t, d.WriteDurable(fill(1, 4096), 0))
	must(t, d.WriteAt(fill(2, 1<<20), 1<<20))
	if d.Sync() == nil {
		t.Fatal("the write-back succeeded")
	}
	must(t, d.DropCache())
	must(t, d.WriteDurable(fill(3, 4096), 0))
	must(t, d.Sync())
}
