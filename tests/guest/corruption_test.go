//go:build guest

package guest

import (
	"fmt"
	"strings"
	"testing"
)

// dm-flakey changes a byte of each request for the pool's data, under the first member,
// which is the one that others copy from. Its metadata stays on a plain mapping.
func TestGuestCorruptingDiskUnderExt4(t *testing.T) {
	const dataStart, dataSectors, tailSectors = 2048, 32 * 2048, 16 * 2048
	table := func(target string) string {
		return fmt.Sprintf("0 %[2]d linear %[1]s 0\n%[2]d %[3]d %[4]s\n%[5]d %[6]d linear %[1]s %[5]d",
			disks[0], dataStart, dataSectors, target, dataStart+dataSectors, tailSectors)
	}
	sound := table(fmt.Sprintf("linear %s %d", disks[0], dataStart))
	corrupting := func(direction string) string {
		return table(fmt.Sprintf("flakey %s %d 0 3600 5 corrupt_bio_byte 100 %s 189 0", disks[0], dataStart, direction))
	}
	switchTo := func(table string) {
		sh(t, "dmsetup reload flaky <<<'%s'; dmsetup --noudevsync resume flaky", table)
	}

	t.Cleanup(func() { sh(t, "dmsetup --noudevsync remove --retry flaky") })
	sh(t, "modprobe -a nbd dm-flakey; mkdir -p %s; dmesg --clear; dmsetup --noudevsync create flaky <<<'%s'", mountPoint, sound)
	c := &cluster{dir: t.TempDir(), flags: []string{"--device", "auto"}}
	t.Cleanup(func() { c.tearDown(t) })
	for i, disk := range []string{"/dev/dm-" + sh(t, "dmsetup info -c --noheadings -o minor flaky"), disks[1], disks[2]} {
		sh(t, "blkdiscard --force --zeroout --length 4M %s; rmr-stord store add --dir %s vol %[1]s", disk, c.folder(i))
		c.startStord(t, i)
		c.members = append(c.members, "--member", fmt.Sprintf(overTCP, port(i)))
	}
	whenReachable(t, "rmr-nbd create vol --size 32M "+strings.Join(c.members, " "))
	c.startGateway(t)
	awaitHealthy(t)
	mountExt4(t)
	source := t.TempDir() + "/source"
	sh(t, "head -c 4M /dev/urandom >%s", source)
	verify := func() {
		t.Helper()
		sh(t, "dd if=%s/file iflag=direct bs=32k status=none | cmp - %s", mountPoint, source)
	}
	badBlocks := func() int64 {
		return number(t, sh(t, `rmr-stord status --json --dir %s | grep -oP '"bad_blocks": \K[0-9]+'`, c.folder(0)))
	}

	switchTo(corrupting("w"))
	sh(t, "dd if=%s of=%s/file oflag=direct conv=fsync bs=32k status=none", source, mountPoint)
	verify()
	afterWrites := badBlocks()
	if afterWrites == 0 {
		t.Fatal("no read has met a corrupted write")
	}
	switchTo(sound)
	sh(t, "rmr-nbd scrub vol --repair")

	afterScrub := badBlocks()
	switchTo(corrupting("r"))
	verify()
	if badBlocks() == afterScrub {
		t.Fatal("no read was corrupted")
	}
	eventually(t, "the disk is named", func() bool {
		out, _ := try(t, "rmr-nbd status vol")
		return strings.Contains(out, "member 1: its disk is failing")
	})

	switchTo(sound)
	sh(t, "rmr-nbd scrub vol --repair; rmr-nbd scrub vol | grep 'no difference'")
	verify()
	c.finish(t)
}
