//go:build guest

package guest

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// TestRebooted runs on the host that TestInstalled has left, now with 512 MiB of memory.
func TestRebooted(t *testing.T) {
	logJournalOnFailure(t)
	step(t, "mounted at boot", testMountedAtBoot)
	t.Run("order of the shutdown", testShutdownOrder)
	step(t, "restart under nbd-client", testNBDClientRecipe)
	step(t, "writing more than memory holds", testLittleMemory)
	step(t, "removal", testRemoval)
}

func testMountedAtBoot(t *testing.T) {
	eventually(t, "the pool is mounted", func() bool { return property(t, mountUnit, "ActiveState") == "active" })
	sh(t, "cmp %s %s", dirtyFile, dirtyTwin)
	awaitHealthy(t)
	for _, m := range poolStatus(t).Members {
		equal(t, "bytes resynced", m.SyncedBytes, 0)
	}
	journal := sh(t, "journalctl -b -o cat | grep -E 'nbd[0-9]|/dev/rmr/vol'")
	if !strings.Contains(journal, ": clean, ") || strings.Contains(journal, "recover") {
		t.Errorf("the file system was not clean:\n%s", journal)
	}
}

func testShutdownOrder(t *testing.T) {
	journal := sh(t, "journalctl -b -1 -o cat")
	_, shutdown, found := strings.Cut(journal, "Unmounting mnt-vol.mount")
	if !found {
		t.Fatalf("no unmount in:\n%s", journal)
	}
	if trouble := regexp.MustCompile(`(?m)^.*(timed out|Failed with result|ordering cycle|I/O error).*$`).FindString(shutdown); trouble != "" {
		t.Errorf("the shutdown had trouble: %s", trouble)
	}
	rest := shutdown
	for _, event := range []string{
		"Unmounted mnt-vol.mount",
		"Stopping " + gatewayUnit,
		"pool vol: detached",
		"Stopped " + gatewayUnit,
		"Stopping " + stordUnit,
		"Stopped " + stordUnit,
		"Stopping fabric.service",
	} {
		if _, rest, found = strings.Cut(rest, event); !found {
			t.Fatalf("%q is missing or out of order:\n%s", event, shutdown)
		}
	}
}

func testNBDClientRecipe(t *testing.T) {
	sh(t, `systemctl stop %s
		rmr-nbd detach vol
		systemctl stop %s
		sed -i '/^device/d' /etc/rmr/nbd.toml
		: >/etc/fstab
		systemctl daemon-reload
		systemctl start %[2]s
		nbd-client -unix %s /dev/nbd0 -N vol -b 4096
		mount /dev/nbd0 %s
		dmesg --clear
		echo before >%[4]s/note`, mountUnit, gatewayUnit, poolSocket, mountPoint)
	follow(t, "/", "Under nbd-client")
	equal(t, "note", read(t, mountPoint+"/note"), "before")
	sh(t, "umount %s; nbd-client -d /dev/nbd0; systemctl stop %s %s", mountPoint, gatewayUnit, otherStords)
}

// testLittleMemory has page cache on both sides of the daemons: the file system's, and that of the store's file.
func testLittleMemory(t *testing.T) {
	if kib := number(t, sh(t, "awk '/MemTotal/ {print $2}' /proc/meminfo")); kib > 512<<10 {
		t.Fatalf("the guest has %d KiB of memory", kib)
	}
	sh(t, `sed -i 's|^listen.*|listen = ["tcp://127.0.0.1"]|' /etc/rmr/stord.toml
		printf '[pool.big]\nmember = ["tcp://127.0.0.1"]\ndevice = "auto"\n' >>/etc/rmr/nbd.toml
		sed -i '1a encrypt = false' /etc/rmr/*.toml
		systemctl restart rmr-stord
		rmr-nbd create big --size 2G
		systemctl start rmr-nbd@big
		mkfs.ext4 -q /dev/rmr/big
		mount /dev/rmr/big %s
		dmesg --clear`, mountPoint)
	units := stordUnit + " rmr-nbd@big"
	before, began := property(t, units, "InvocationID"), time.Now()
	// Three times the memory, in steps that each have the whole of our patience.
	for n := range 6 {
		sh(t, "for n in {1..32}; do cat %s; done >%s/%d", dirtyTwin, mountPoint, n)
	}
	sh(t, "sync -f %s", mountPoint)
	t.Logf("1536 MiB took %v", time.Since(began).Round(time.Second))
	for n := range 6 {
		sh(t, "cmp -i 248M:0 %s/%d %s", mountPoint, n, dirtyTwin)
	}
	noKernelErrors(t)
	equal(t, "invocations of the daemons", property(t, units, "InvocationID"), before)
}

func testRemoval(t *testing.T) {
	refused(t, "/dev/rmr/big is in use", "dpkg --remove rmr")
	sh(t, "echo still served >%s/note; sync %[1]s/note", mountPoint)
	offset, _ := dataRange(t, "/var/lib/rmr/big.rmr")

	follow(t, "/", "Removing")
	equal(t, "what is left of the package", sh(t, `shopt -s nullglob
		echo /usr/bin/rmr* /etc/rmr/*.toml /dev/rmr/* /etc/systemd/system/*.wants/rmr-{nbd,scrub,stord.}*; pgrep rmr- || :`), "")
	sh(t, "test -s /etc/rmr/key; mount -o ro,offset=%d /var/lib/rmr/big.rmr %s", offset, mountPoint)
	equal(t, "note", read(t, mountPoint+"/note"), "still served")
	sh(t, "umount %s", mountPoint)
}
