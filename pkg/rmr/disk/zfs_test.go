package disk

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// asIfOnZFS rations the seeks of a file on another file system, by the clock that it returns.
func asIfOnZFS(t *testing.T) (*Disk, *time.Time) {
	d := newFile(t, memoryDir(t), Auto, testSize)
	now := time.Unix(1e9, 0)
	d.fs = zfs
	d.holes.seeks = &seekRation{now: func() time.Time { return now }}
	return d, &now
}

func TestAFileWithRationedSeeks(t *testing.T) {
	d, now := asIfOnZFS(t)
	d.holes.seeks.now = func() time.Time {
		*now = now.Add(time.Second)
		return *now
	}
	testContract(t, d)
}

func TestAChangedFileOnZFSIsSeldomAsked(t *testing.T) {
	const m = 1 << 20
	d, now := asIfOnZFS(t)
	// A seek moves the descriptor's position, which nothing else uses.
	seeks := func(look func()) bool {
		_, err := unix.Seek(d.fd, 7, unix.SEEK_SET)
		must(t, err)
		look()
		pos, err := unix.Seek(d.fd, 0, unix.SEEK_CUR)
		must(t, err)
		return pos != 7
	}
	must(t, d.WriteAt(fill(1, 4096), testSize-4096))
	if !seeks(func() { wantExtent(t, d, m, 4096, 4096, true) }) {
		t.Fatal("the first look did not seek")
	}
	if seeks(func() {
		must(t, d.WriteAt(fill(1, 4096), m+65536))
		wantExtent(t, d, m, m, 65536, true) // remembered, up to the write
		wantExtent(t, d, m+65536, 4096, 4096, false)
		wantExtent(t, d, 0, m, m, false) // not known
	}) {
		t.Fatal("a changed file was asked again at once")
	}
	*now = now.Add(forceEvery)
	wantExtent(t, d, 0, testSize, m+65536, true)
	wantExtent(t, d, m+65536, m, 4096, false) // unchanged since, so asking is cheap
}

func TestAWriteThatOvertakesASeekIsNoHole(t *testing.T) {
	s := seekRation{now: time.Now}
	s.begin(0)
	s.noteChange(8192, 4096)
	s.end(1 << 20)
	if got := s.holeAt(0); got != 8192 {
		t.Fatalf("the hole has %d bytes", got)
	}
}

func TestTheDevicesOfAZpool(t *testing.T) {
	root := t.TempDir()
	for name, content := range map[string]string{
		"proc/self/mountinfo": "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n90 22 0:51 / /srv rw shared:7 - zfs tank/rmr rw,xattr\n",
		"run/udev/data/b8:1":  "E:ID_FS_TYPE=ext4\nE:ID_FS_LABEL=tank\n",
		"run/udev/data/b8:17": "E:ID_FS_LABEL=tank\nE:ID_FS_TYPE=zfs_member\n",
		"run/udev/data/b8:33": "E:ID_FS_LABEL=tank2\nE:ID_FS_TYPE=zfs_member\n",

		"sys/dev/block/8:1/stat":                       "",
		"sys/dev/block/8:17/queue/physical_block_size": "4096\n",
		"sys/dev/block/8:33/stat":                      "",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	got := host(root).devicesUnder(-1, zfs, unix.Mkdev(0, 51))
	if !slices.Equal(got, []blockDevice{blockDevice(root + "/sys/dev/block/8:17")}) || physicalSector(got) != 4096 {
		t.Fatalf("got %v, with sectors of %d", got, physicalSector(got))
	}
}
