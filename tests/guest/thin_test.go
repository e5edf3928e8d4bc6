//go:build guest

package guest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// thinDisk is a device without a write-zeroes offload, on storage whose use can be measured.
type thinDisk struct {
	path string
	used func() int64
}

func newDMThin(t *testing.T) thinDisk {
	t.Cleanup(func() {
		sh(t, "dmsetup --noudevsync remove --retry thin; dmsetup --noudevsync remove --retry thin-pool")
	})
	sh(t, `modprobe dm-thin-pool
		blkdiscard --force --zeroout --length 1M %[1]s
		dmsetup --noudevsync create thin-pool --table '0 524288 thin-pool %[1]s %[2]s 128 0'
		dmsetup message thin-pool 0 'create_thin 0'
		dmsetup --noudevsync create thin --table "0 $((40 * 2048)) thin $(dmsetup info -c --noheadings -o major,minor thin-pool) 0"`,
		disks[0], disks[1])
	return thinDisk{
		path: "/dev/dm-" + sh(t, "dmsetup info -c --noheadings -o minor thin"),
		used: func() int64 { return 512 * number(t, sh(t, "dmsetup status thin | cut -d' ' -f4")) },
	}
}

func newMirror(t *testing.T) thinDisk {
	const path, files = "/dev/md7", "/dev/shm/leg1 /dev/shm/leg2"
	legs := sh(t, "modprobe -a loop raid1; truncate -s 42M %s; for f in %[1]s; do losetup --find --show $f; done | xargs", files)
	t.Cleanup(func() { sh(t, "mdadm --stop %s; losetup --detach %s; rm %s", path, legs, files) })
	sh(t, "mdadm --create %s --run --level 1 --raid-devices 2 --assume-clean %s", path, legs)
	return thinDisk{path, func() int64 { return 512 * number(t, sh(t, "stat -c %%b /dev/shm/leg1")) }}
}

func TestGuestZeroingKeepsThinDevicesThin(t *testing.T) {
	thin := []thinDisk{newDMThin(t), newMirror(t)}
	c := &cluster{dir: t.TempDir()}
	t.Cleanup(func() { c.tearDown(t) })
	for i, d := range thin {
		equal(t, "the offload of "+d.path, read(t, "/sys/block/"+filepath.Base(d.path)+"/queue/write_zeroes_max_bytes"), "0")
		sh(t, "rmr-stord store add --dir %s vol %s", c.folder(i), d.path)
	}
	for i := range c.stords {
		c.startStord(t, i)
		c.members = append(c.members, "--member", fmt.Sprintf(overTCP, port(i)))
	}
	whenReachable(t, "rmr-nbd create vol --size 32M "+strings.Join(c.members, " "))
	c.startGateway(t)
	awaitHealthy(t)

	const client = "qemu-io -f raw 'nbd+unix:///vol?socket=" + poolSocket + "'"
	check := func(after, pattern string) {
		t.Helper()
		awaitHealthy(t)
		sh(t, "%s -c 'read -P %s 8M 1M'; rmr-nbd scrub vol | grep 'no difference'", client, pattern)
		for _, d := range thin {
			if used := d.used(); used > 2<<20 {
				t.Fatalf("after %s, %s takes %d KiB", after, d.path, used>>10)
			}
		}
	}
	sh(t, "%s -c 'write -P 7 8M 1M'", client)
	check("a write", "7")
	sh(t, "%s -c 'discard 0 32M'", client)
	check("a trim", "7")
	refused(t, "not supported", "%s -c 'write -z -u -n 0 32M'", client)

	c.stords[0].kill(t)
	sh(t, "%s -c 'write -z -u 0 32M'", client)
	c.startStord(t, 0)
	eventually(t, "the member is back", func() bool { return poolStatus(t).Members[0].State == "normal" })
	check("a zeroing and a resync", "0")
}
