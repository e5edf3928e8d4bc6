package disk

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func wantMisplaced(t *testing.T, d *Disk, why string) {
	t.Helper()
	if err := d.Misplaced(); err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("Misplaced() = %v, want %q", err, why)
	}
}

func TestAFileThatLeavesItsPlace(t *testing.T) {
	d := newFile(t, t.TempDir(), Auto, 4096)
	must(t, d.WriteAt([]byte("kept"), 0))
	must(t, d.Misplaced())
	must(t, os.Rename(d.path, d.path+".away"))
	wantMisplaced(t, d, "moved away")
	must(t, os.WriteFile(d.path, nil, 0o600))
	wantMisplaced(t, d, "replaced by another file")
	must(t, os.Rename(d.path+".away", d.path))
	must(t, d.Misplaced())
	if d.Deleted() {
		t.Fatal("a file with a name counts as deleted")
	}

	must(t, os.Remove(d.path))
	wantMisplaced(t, d, "deleted")
	rescued, err := os.ReadFile(regexp.MustCompile(`/proc/\S+`).FindString(d.Misplaced().Error()))
	if err != nil || !d.Deleted() || string(rescued[:4]) != "kept" {
		t.Fatalf("the data cannot be rescued: %v", err)
	}
}

func TestATruncatedFileReturnsNoZeros(t *testing.T) {
	const cut, later = 1<<20 + 100, 1<<20 + 8192
	p := alignedBytes(8192, 4096)
	for name, look := range map[string]func(d *Disk) error{
		"a read of the lost part":    func(d *Disk) error { return d.ReadAt(p[:4096], later-4096) },
		"a read across the cut":      func(d *Disk) error { return d.ReadAt(p[:1024], cut-512) },
		"a read into the later data": func(d *Disk) error { return d.ReadAt(p[:1024], later-512) },
		"a read beyond the end":      func(d *Disk) error { return d.ReadAt(p, testSize-8192) },
		"a flush":                    (*Disk).Sync,
		"a durable write":            func(d *Disk) error { return d.WriteDurable(p, testSize-8192) },
		"growing":                    func(d *Disk) error { return d.Grow(2 * testSize) },
		"a quick read": func(d *Disk) error {
			_, _ = unix.Pread(d.fd, p[:4096], later-4096) // brings the zeros into the cache
			if d.TryReadAt(p[:4096], later-4096) {
				return nil
			}
			return d.ReadAt(p[:4096], later-4096)
		},
		"a queued read": func(d *Disk) error {
			if queued(d.StartReadAt, p[:4096], later-4096) {
				return nil
			}
			return d.ReadAt(p[:4096], later-4096)
		},
		"a look for holes": func(d *Disk) error {
			_, _, err := d.Extent(testSize-4096, 1)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachFile(t, func(t *testing.T, d *Disk) {
				must(t, d.WriteAt(fill(1, 16384), later-12288))
				must(t, os.Truncate(d.path, cut))
				must(t, d.WriteAt(fill(2, 8192), later))
				wantError(t, look(d), errTruncated)
				wantError(t, d.WriteAt(p, 0), errTruncated)

				// Not even its old length makes it whole again.
				must(t, os.Truncate(d.path, testSize))
				if !d.Truncated() {
					t.Fatal("the truncation is forgotten")
				}
				must(t, d.AcceptTruncation())
				wantContent(t, d, later-512, append(fill(0, 512), 2))
			})
		})
	}
}

func TestReadsRaceWithATruncation(t *testing.T) {
	dir := memoryDir(t)
	for range 100 {
		d := newFile(t, dir, Auto, 128<<10)
		must(t, d.WriteAt(fill(1, 64<<10), 0))
		var wg sync.WaitGroup
		wg.Go(func() {
			p := make([]byte, 4096)
			for d.ReadAt(p, 32<<10) == nil {
				if p[0] != 1 || p[4095] != 1 {
					t.Error("a read returned zeros")
					return
				}
			}
		})
		must(t, os.Truncate(d.path, 8<<10))
		_ = d.WriteAt(fill(1, 4096), 60<<10) // it fails if the reader was quicker
		wg.Wait()
		must(t, d.Close())
		must(t, os.Remove(d.path))
	}
}
