//go:build guest

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	// oldFile is written by release 1, and overwritten after the snapshot. Its twin is on the root disk.
	oldFile, oldTwin = mountPoint + "/old", "/var/old"
	// loadSums has the checksums of the load's files, for the next boot.
	loadSums = "/var/load.sha256"
	// firstMount is where the manual's snapshot, "first", is read.
	firstMount = "/mnt/first"
)

// TestFromRelease1 sets a host up with the package and the guide of release 1, and
// follows today's guide from there, while writers use a mount that must never go.
func TestFromRelease1(t *testing.T) {
	logJournalOnFailure(t)
	step(t, "host", prepareHost)
	step(t, "release 1", testRelease1)

	sh(t, "dmesg --clear")
	mount := mountIdentity(t)
	l := startPacedLoad(t, 500*time.Millisecond) // At full speed it would starve apt.
	underLoad := func(name string, f func(*testing.T)) {
		step(t, name, f)
		l.survived(t, name)
		noKernelErrors(t)
		equal(t, "the mount after "+name, mountIdentity(t), mount)
	}
	underLoad("package", testNewPackage)
	underLoad("other hosts", testOtherHostsFollow)
	underLoad("checksums", testGainChecksums)
	underLoad("snapshot", testFirstSnapshot)
	underLoad("new units", testNewUnits)
	l.verify(t)
	sh(t, "sha256sum %s/load* >%s", mountPoint, loadSums)

	step(t, "leave the mount dirty", leaveMountDirty)
}

// TestFromRelease1Rebooted runs on the host that TestFromRelease1 has left.
func TestFromRelease1Rebooted(t *testing.T) {
	logJournalOnFailure(t)
	step(t, "mounted at boot", testMountedAtBoot)
	t.Run("order of the shutdown", testShutdownOrder)
	step(t, "data", func(t *testing.T) {
		sh(t, "sha256sum --check %s", loadSums)
		equal(t, "checksums", hasChecksums(t), true)
		readFirstSnapshot(t)
		sh(t, "rmr-nbd scrub vol | grep 'no difference'")
		noKernelErrors(t)
	})
}

// mountIdentity changes if the pool is mounted anew, on another device, or read-only.
func mountIdentity(t *testing.T) string {
	return property(t, mountUnit, "InvocationID") + " " + sh(t, "findmnt -rno ID,SOURCE,OPTIONS %s", mountPoint)
}

func hasChecksums(t *testing.T) bool {
	return sh(t, "rmr-nbd status vol --json | jq .checksums") == "true"
}

func testRelease1(t *testing.T) {
	unpacked := t.TempDir()
	sh(t, "dpkg-deb --extract %s/*.deb %s", packages(t, release1), unpacked)
	setUp(t, unpacked+"/usr/share/doc/rmr/install.md", release1)
	requireVersion(t, gatewayUnit, release1)
	sh(t, "head -c 8M /dev/urandom | tee %s >%s; sync %[1]s", oldFile, oldTwin)
}

func testNewPackage(t *testing.T) {
	const settings = "cd /etc/rmr; stat -c '%n %U %a' *; sha256sum *"
	before := sh(t, "%s", settings)
	follow(t, packages(t, today), "Upgrading")

	equal(t, "/etc/rmr", sh(t, "%s", settings), before)
	requireVersion(t, stordUnit, today)
	requireVersion(t, gatewayUnit, today)
	sh(t, "systemctl is-active rmr-scrub@vol.timer")
	equal(t, "the gateway's room for connections", property(t, gatewayUnit, "FileDescriptorStoreMax"), "1")
	equal(t, "checksums", hasChecksums(t), false)
}

// testOtherHostsFollow does for each of the other storage daemons what the package does on its host.
func testOtherHostsFollow(t *testing.T) {
	for unit := range strings.FieldsSeq(otherStords) {
		requireVersion(t, unit, release1)
		address := "10.0.0." + strings.TrimPrefix(unit, "rmr-stord-")
		refused(t, address, "rmr-nbd upgrade vol --yes")

		copyStordUnit(t, unit)
		sh(t, "systemctl daemon-reload; systemctl try-restart %s", unit)
		requireVersion(t, unit, today)
		sh(t, "%s", manual(t, "Upgrading")[1])
	}
}

func testGainChecksums(t *testing.T) {
	t.Log(agreeTo(t, manual(t, "From release 1")[0]))
	equal(t, "checksums", hasChecksums(t), true)
}

func testFirstSnapshot(t *testing.T) {
	t.Log(sh(t, "%s", manual(t, "From release 1")[1]))
	sh(t, "cmp %s %s", oldFile, oldTwin)
	sh(t, "dd if=/dev/urandom of=%s bs=1M count=8 conv=notrunc,fsync", oldFile)
	readFirstSnapshot(t)
}

// readFirstSnapshot leaves the snapshot mounted, which the shutdown has to cope with.
func readFirstSnapshot(t *testing.T) {
	sh(t, `rmr-nbd snapshot attach vol first
		mkdir -p %s
		mount -o ro %s@first %[1]s
		cmp %[1]s/old %[3]s`, firstMount, poolDevice, oldTwin)
	refused(t, "differ", "cmp %s %s", oldFile, oldTwin)
	// The writers only append, so the snapshot has a shorter start of each of their files.
	for w := range writers {
		frozen := filepath.Join(firstMount, filepath.Base(logFile(w)))
		sh(t, `size=$(stat -c %%s %s)
			((size > 0 && size < $(stat -c %%s %s)))
			cmp -n $size %[1]s %[2]s`, frozen, logFile(w))
	}
}

func testNewUnits(t *testing.T) {
	units, err := os.ReadDir("../../packaging/systemd")
	must(t, err)
	for _, unit := range units {
		if kind := filepath.Ext(unit.Name()); kind == ".service" || kind == ".timer" {
			sh(t, "cmp ../../packaging/systemd/%s /usr/lib/systemd/system/%[1]s", unit.Name())
			equal(t, unit.Name(), property(t, strings.Replace(unit.Name(), "@", "@vol", 1), "LoadState"), "loaded")
		}
	}
	sh(t, "systemctl start rmr-snapshot@vol; rmr-nbd snapshot list vol | grep ^scheduled")
}
