//go:build guest

package guest

import (
	"fmt"
	"strings"
	"testing"
)

const (
	stordUnit   = "rmr-stord.service"
	gatewayUnit = "rmr-nbd@vol.service"
	mountUnit   = "mnt-vol.mount"
	// dirtyFile is written just before the power-off, and never flushed. Its twin is on the root disk.
	dirtyFile, dirtyTwin = mountPoint + "/dirty", "/var/dirty"
)

func TestInstalled(t *testing.T) {
	logJournalOnFailure(t)
	step(t, "host", prepareHost)
	step(t, "manual", testManual)
	step(t, "system-call filter", testCallFilter)
	step(t, "restarts", testRestarts)
	step(t, "scrub unit", func(t *testing.T) {
		sh(t, "systemctl start rmr-scrub@vol; systemctl is-active rmr-scrub@vol.timer")
		sh(t, "journalctl --sync; journalctl -u rmr-scrub@vol | grep 'no difference'")
	})
	step(t, "bad settings are not retried", func(t *testing.T) {
		refused(t, "failed", "systemctl start rmr-nbd@unknown")
		equal(t, "exit status", property(t, "rmr-nbd@unknown", "ExecMainStatus"), "2")
		equal(t, "state", property(t, "rmr-nbd@unknown", "ActiveState"), "failed")
	})
	step(t, "leave the mount dirty", leaveMountDirty)
}

func leaveMountDirty(t *testing.T) {
	awaitHealthy(t)
	sh(t, `sysctl -w vm.dirty_expire_centisecs=100000
		mkdir /mnt/by-hand; mount %s /mnt/by-hand
		head -c 8M /dev/urandom | tee %s >%s
		filefrag -e %[2]s | grep delalloc`, poolDevice, dirtyFile, dirtyTwin)
}

// setUp follows the first steps of an installation guide, with one version of the package.
func setUp(t *testing.T, guide, version string) {
	dir := packages(t, version)
	do := func(heading string) {
		t.Helper()
		sh(t, "cd %s\n%s", dir, strings.Join(blocksOfFile(t, guide, heading), ""))
	}
	do("1. Every host: the package")
	do("2. One host: the key")
	do("3. Each storage host: the daemon")
	do("4. Each storage host: a disk")
	addOtherHosts(t)
	do("5. The compute host: the pool")
	do("6. The compute host: the mount")
}

func testManual(t *testing.T) {
	setUp(t, docs+"install.md", today)

	equal(t, "mount", sh(t, "findmnt -rno SOURCE,FSTYPE %s", mountPoint), sh(t, "realpath %s", poolDevice)+" ext4")
	for _, m := range poolStatus(t).Members {
		equal(t, "transport", m.Transport, "rdma")
	}
	equal(t, "the stord's user", sh(t, "ps -o user= %s", property(t, stordUnit, "MainPID")), "rmr")
	_, size := dataRange(t, disks[0])
	equal(t, "size of the store on the disk", size, 512<<20)
	refused(t, "key", "rmr-nbd create intruder --config /dev/null --size 1M --member rdma://10.0.0.11")
	equal(t, "status line", property(t, gatewayUnit, "StatusText"), "pool vol: healthy, 3 of 3 copies")

	// PR_SET_IO_FLUSHER sets PF_MEMALLOC_NOIO among each thread's flags.
	const memallocNoIO = 0x80000
	for _, unit := range []string{stordUnit, gatewayUnit} {
		for flags := range strings.FieldsSeq(sh(t, "cut -d' ' -f9 /proc/%s/task/*/stat", property(t, unit, "MainPID"))) {
			equal(t, "I/O flusher mark of a thread of "+unit, number(t, flags)&memallocNoIO, memallocNoIO)
		}
	}
}

func testRestarts(t *testing.T) {
	sh(t, "dmesg --clear")
	mount := property(t, mountUnit, "InvocationID")
	l := startLoad(t)
	replace := func(event string, cause func(), units ...string) {
		before := make([]string, len(units))
		for i, unit := range units {
			before[i] = property(t, unit, "InvocationID")
		}
		l.takeLongest()
		cause()
		for i, unit := range units {
			eventually(t, unit+" runs anew", func() bool {
				return property(t, unit, "InvocationID") != before[i] && property(t, unit, "ActiveState") == "active"
			})
		}
		awaitHealthy(t)
		l.survived(t, event)
	}
	for _, c := range [][2]string{
		{"restart", gatewayUnit},
		{"restart", stordUnit},
		{"kill --signal KILL", gatewayUnit},
		// The watchdog's signal. The Go runtime handles it as it does a panic.
		{"kill --signal ABRT", gatewayUnit},
	} {
		command := fmt.Sprintf("systemctl %s %s", c[0], c[1])
		replace(command, func() { sh(t, "%s", command) }, c[1])
	}
	replace("upgrade", func() { follow(t, packages(t, later), "Upgrading") }, stordUnit, gatewayUnit)
	requireVersion(t, gatewayUnit, later)

	l.verify(t)
	noKernelErrors(t)
	equal(t, "the mount's invocation", property(t, mountUnit, "InvocationID"), mount)
}
