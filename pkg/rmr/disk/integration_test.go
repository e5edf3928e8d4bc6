//go:build integration

package disk

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func command(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v: %s", name, args, err, out)
	}
	return string(bytes.TrimSpace(out))
}

func image(t *testing.T, dir string, size int64) string {
	path := filepath.Join(dir, "image")
	must(t, os.WriteFile(path, nil, 0o600))
	must(t, os.Truncate(path, size))
	return path
}

func loop(t *testing.T, file string, options ...string) string {
	device := command(t, "losetup", append(options, "--find", "--show", file)...)
	t.Cleanup(func() { command(t, "losetup", "--detach", device) })
	return device
}

func mount(t *testing.T, source, fsType, options string) string {
	dir := t.TempDir()
	must(t, unix.Mount(source, dir, fsType, 0, options))
	// Another test's mount namespace, or a loop device on its way out, may still hold it.
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// mountNew mounts a new ext4, XFS or btrfs of 300 MiB, the least that XFS takes.
func mountNew(t *testing.T, fsType string, sector int) string {
	device := loop(t, image(t, memoryDir(t), 300<<20), fmt.Sprint("--sector-size=", sector))
	block := map[string]string{"ext4": "-b4096", "xfs": "-bsize=4096", "btrfs": "-s4096"}
	command(t, "mkfs."+fsType, "-q", block[fsType], device)
	return mount(t, device, fsType, "")
}

func TestLoopDevices(t *testing.T) {
	for _, sector := range []int{512, 4096} {
		for mode, want := range map[Mode]Mode{Auto: Direct, Buffered: Buffered} {
			t.Run(fmt.Sprint(sector, " ", mode), func(t *testing.T) {
				d := mustOpen(t, loop(t, image(t, memoryDir(t), testSize), fmt.Sprint("--sector-size=", sector)), Options{Mode: mode})
				if !d.IsDevice() || d.SectorSize() != sector || d.Mode() != want {
					t.Fatalf("device: %v, sector %d, mode %v", d.IsDevice(), d.SectorSize(), d.Mode())
				}
				testContract(t, d)
				wantExtent(t, d, 0, testSize, testSize, false)
				wantError(t, d.Grow(testSize+1), unix.ENOSPC)
			})
		}
	}
}

func TestWithoutFallocate(t *testing.T) {
	t.Run("file", func(t *testing.T) { testContract(t, newFile(t, mount(t, "none", "ramfs", ""), Auto, testSize)) })
	t.Run("device", func(t *testing.T) {
		d := mustOpen(t, loop(t, image(t, mount(t, "none", "ramfs", ""), testSize)), Options{})
		if testContract(t, d); !d.zeroing.noPunch.Load() {
			t.Error("the device has an offload after all")
		}
	})
}

func TestADeviceHasOneOwner(t *testing.T) {
	file := image(t, memoryDir(t), testSize)
	device := loop(t, file)
	command(t, "mkfs.ext4", "-q", device)
	d := mustOpen(t, device, Options{})
	_, err := Open(device, Options{})
	wantError(t, err, ErrInUse)
	must(t, d.Close())

	mount(t, device, "ext4", "")
	_, err = Open(device, Options{})
	wantError(t, err, ErrInUse)
	if got, err := mustOpen(t, device, Options{ReadOnly: true}).Signature(); !strings.Contains(got, "ext4") {
		t.Errorf("the signature is %q: %v", got, err)
	}

	_, err = Open(loop(t, file, "--read-only"), Options{})
	wantError(t, err, unix.EROFS)
}

func TestSignaturesOfRealTools(t *testing.T) {
	for tool, want := range map[string]string{"mkfs.xfs": "XFS", "mkswap": "swap"} {
		path := image(t, memoryDir(t), 300<<20)
		command(t, tool, path)
		if got, err := mustOpen(t, path, Options{}).Signature(); !strings.Contains(got, want) {
			t.Errorf("after %s the signature is %q: %v", tool, got, err)
		}
	}
}

// testFull reserves the first MiB of d, and then fills the file system.
func testFull(t *testing.T, d *Disk) {
	const m = 1 << 20
	must(t, d.Reserve(0, m))
	must(t, d.WriteAt(fill(1, m/2), 0))
	must(t, d.Sync())
	end := int64(m)
	for _, step := range []int64{16 * m, 64 << 10, 4096} {
		for d.Reserve(end, step) == nil {
			end += step
		}
	}
	wantError(t, d.Reserve(900*m, m), unix.ENOSPC)
	if d.TryWriteAt(fill(2, m), 900*m) {
		t.Fatal("a write found space")
	}
	wantContent(t, d, 900*m, make([]byte, m))

	must(t, d.DropCache()) // forgets what is reserved, as a restart does
	must(t, d.Reserve(0, m/2))
	must(t, d.WriteAt(fill(3, m), 0))
	must(t, d.Zero(4096, 8192, false))
	must(t, d.Zero(900*m+1, m, false))
	must(t, d.WriteAt(fill(3, 8192), 4096))
	must(t, d.Sync())
	wantContent(t, d, 0, fill(3, m))
	must(t, d.Zero(m, end-m, true))
	must(t, d.Reserve(900*m, m))
}

func TestAFullTmpfs(t *testing.T) {
	d := newFile(t, mount(t, "none", "tmpfs", "size=4m"), Auto, 1<<30)
	must(t, d.Reserve(0, 4<<20))
	if d.TryWriteAt(fill(2, 8192), 4<<20-4096) || d.TryWriteAt(fill(2, 512), 4<<20) {
		t.Fatal("a write found space")
	}
	wantContent(t, d, 4<<20-4096, make([]byte, 8192))
	testFull(t, d)
}

func TestFileSystems(t *testing.T) {
	for fsType, sector := range map[string]int{"ext4": 4096, "xfs": 512} {
		t.Run(fsType, func(t *testing.T) {
			root := mountNew(t, fsType, sector)
			file := func(mode Mode, size int64) *Disk {
				dir, err := os.MkdirTemp(root, "")
				must(t, err)
				return newFile(t, dir, mode, size)
			}
			direct := file(Direct, testSize)
			if testContract(t, direct); direct.SectorSize() < sector {
				t.Errorf("the sector size is %d", direct.SectorSize())
			}
			d, p := file(Buffered, testSize), make([]byte, 4096)
			testContract(t, d)
			if must(t, d.WriteAt(p, 0)); !d.TryReadAt(p, 0) {
				t.Error("a cached read had to wait")
			}
			if err := d.Grow(16 << 40); fsType == "xfs" {
				must(t, err)
			} else if wantError(t, err, unix.EFBIG); !strings.Contains(err.Error(), "16 TiB") {
				t.Errorf("%q does not name the cap", err)
			}
			testFull(t, file(Buffered, 1<<30))
		})
	}
}

// The device's file lies on a tmpfs with room for only a part of it.
func TestAWriteBackErrorReachesSync(t *testing.T) {
	device := loop(t, image(t, mount(t, "none", "tmpfs", "size=64k"), testSize))
	d := mustOpen(t, device, Options{Mode: Buffered})
	must(t, d.WriteDurable(fill(1, 4096), 0))
	must(t, d.WriteAt(fill(2, 1<<20), 1<<20))
	other, err := os.Open(device)
	must(t, err)
	defer other.Close()
	if other.Sync() == nil { // stands in for the kernel's own write-back
		t.Fatal("the write-back succeeded")
	}

	must(t, d.WriteDurable(fill(3, 4096), 0))
	if d.Sync() == nil {
		t.Fatal("Sync did not report the lost write")
	}
	must(t, d.DropCache())
	wantContent(t, d, 0, fill(3, 4096))
	wantContent(t, d, 2<<20-4096, make([]byte, 4096))
	must(t, d.Sync())
	if d.WriteDurable(fill(4, 4096), 1<<19) == nil {
		t.Fatal("a durable write hid its own error")
	}
}

// Freezing the file system under a loop device blocks the device.
func TestProgressTellsSlowFromStuck(t *testing.T) {
	dir := mountNew(t, "ext4", 512)
	d := mustOpen(t, loop(t, image(t, dir, testSize)), Options{Mode: Buffered})
	d.progress.start() // as if a flush went on throughout
	defer d.progress.finish()
	before := d.Progress()
	if must(t, d.WriteDurable(fill(1, 4096), 0)); d.Progress() == before {
		t.Fatal("the device wrote, and there is no progress")
	}

	command(t, "fsfreeze", "--freeze", dir)
	synced := make(chan error)
	before = d.Progress()
	go func() {
		err := d.WriteAt(fill(2, 4096), 0)
		if err == nil {
			err = d.Sync()
		}
		synced <- err
	}()
	time.Sleep(100 * time.Millisecond)
	during := d.Progress()
	command(t, "fsfreeze", "--unfreeze", dir)
	if must(t, <-synced); during != before || d.Progress() == during {
		t.Fatalf("progress went from %d to %d while stuck, and then to %d", before, during, d.Progress())
	}
}

func TestProgressWithoutADevice(t *testing.T) {
	d := newFile(t, mountNew(t, "ext4", 512), Buffered, testSize)
	d.progress.close()
	d.progress.stat = nil
	d.progress.start()
	defer d.progress.finish()
	before := d.Progress()
	must(t, d.WriteAt(fill(1, testSize), 0))
	if d.Progress() != before {
		t.Fatal("dirtying pages counts as progress")
	}
	if must(t, unix.Fdatasync(d.fd)); d.Progress() == before {
		t.Fatal("cleaning pages does not count as progress")
	}
}
