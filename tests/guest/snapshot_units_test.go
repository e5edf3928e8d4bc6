//go:build guest

package guest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

const (
	snapshotUnit  = "rmr-snapshot@vol.service"
	snapshotTimer = "rmr-snapshot@vol.timer"
	readPlain     = "dd if=" + poolDevice + "@plain iflag=direct bs=1M count=2 status=none | sha1sum"
)

// TestGuestUnitsOfSnapshots needs systemd as PID 1.
func TestGuestUnitsOfSnapshots(t *testing.T) {
	logJournalOnFailure(t)
	serveUnderSystemd(t)
	sh(t, `rmr-nbd snapshot create vol plain
		rmr-nbd snapshot create vol frozen %s
		rmr-nbd snapshot attach vol plain
		rmr-nbd snapshot attach vol frozen
		mount -o ro %s@frozen %s`, freezeFlags, poolDevice, snapshotMount)
	step(t, "thawed after a kill of the unit", func(t *testing.T) {
		testThawAfterKill(t, func() (pid int, kill func()) {
			sh(t, "systemctl start --no-block %s", snapshotUnit)
			eventually(t, "the unit runs", func() bool {
				pid = int(number(t, property(t, snapshotUnit, "MainPID")))
				return pid != 0
			})
			return pid, func() { sh(t, "systemctl kill --signal KILL %s", snapshotUnit) }
		})
	})
	step(t, "schedule", testSchedule)
	step(t, "devices", testSnapshotDevices)
	noKernelErrors(t)
	step(t, "a dropped snapshot", testDroppedSnapshot)
	step(t, "rollback", testRollbackRecipe)
	step(t, "shutdown", testSnapshotsAtShutdown)
}

// serveUnderSystemd mounts a pool whose gateway runs in the packaged unit. The timer is set to every second.
func serveUnderSystemd(t *testing.T) {
	c := newLoneMember(t)
	sh(t, `cd ../../packaging/systemd
		cp rmr-nbd@.service rmr-snapshot@.* /run/systemd/system
		install -D detach-at-shutdown /usr/lib/rmr/detach-at-shutdown
		install -D -m 644 udev.rules /run/udev/rules.d/69-rmr.rules
		udevadm control --reload
		ln -s "$(command -v rmr-nbd)" /usr/bin
		mkdir -p /etc/rmr /run/systemd/system/{%[1]s,%[2]s}.d
		printf '[pool.vol]\nmember = ["%[3]s"]\ndevice = "auto"\n' >/etc/rmr/nbd.toml
		cd /run/systemd/system
		printf '[Service]\nEnvironment=KEEP=2 "OPTIONS=%[4]s"\n' >%[1]s.d/test.conf
		printf '[Unit]\nStartLimitIntervalSec=0\n' >>%[1]s.d/test.conf
		printf '[Timer]\nOnCalendar=\nOnCalendar=*:*:*\nAccuracySec=1ms\n' >%[2]s.d/test.conf
		systemctl start %[5]s`, snapshotUnit, snapshotTimer, c.members[1], freezeFlags, gatewayUnit)
	mountExt4(t)
}

func snapshotNames(t *testing.T) (names []string) {
	t.Helper()
	var list []struct{ Name string }
	must(t, json.Unmarshal([]byte(sh(t, "rmr-nbd snapshot list vol --json")), &list))
	for _, s := range list {
		names = append(names, s.Name)
	}
	return names
}

func testSchedule(t *testing.T) {
	sh(t, "systemctl start %s", snapshotTimer)
	var seen []string
	eventually(t, "the timer has taken three snapshots", func() bool {
		for _, name := range snapshotNames(t) {
			if strings.HasPrefix(name, "scheduled.auto-") && !slices.Contains(seen, name) {
				seen = append(seen, name)
			}
		}
		return len(seen) >= 3
	})
	sh(t, "systemctl stop %s", snapshotTimer)
	eventually(t, "the last run has ended", func() bool { return property(t, snapshotUnit, "ActiveState") != "activating" })
	equal(t, "result", property(t, snapshotUnit, "Result"), "success")
	names := snapshotNames(t)
	if len(names) != 4 || names[0] != "plain" || names[1] != "frozen" || slices.Contains(names, seen[0]) {
		t.Errorf("the snapshots are %v; want the two that were taken by hand, and the newest two of the timer", names)
	}
}

func testSnapshotDevices(t *testing.T) {
	equal(t, "the device of the file system's UUID", sh(t, "udevadm settle; realpath /dev/disk/by-uuid/*"), sh(t, "realpath %s", poolDevice))
	refused(t, "is still attached", "rmr-nbd snapshot delete vol plain --yes")
	refused(t, "unmount it first", "rmr-nbd snapshot detach vol frozen")
	refused(t, "run `rmr-nbd detach vol`", "rmr-nbd snapshot rollback vol plain --yes")

	// A read waits for the next gateway.
	before := sh(t, readPlain)
	sh(t, "systemctl stop %s", gatewayUnit)
	reader := start(t, "/run/reader.log", "bash", "-eo", "pipefail", "-c", readPlain)
	sh(t, "systemctl start %s", gatewayUnit)
	reader.wait(t)
	equal(t, "the snapshot under the next gateway", read(t, reader.log), before)
}

// testDroppedSnapshot demands errors from the device of a dropped snapshot, although a new one has its name.
func testDroppedSnapshot(t *testing.T) {
	sh(t, `head -c 9M <(yes old) >%s/large
		sync %[1]s/large
		rmr-nbd snapshot create vol filled
		dd if=/dev/zero of=%[1]s/large bs=1M count=9 conv=fsync,notrunc
		rmr-nbd snapshot create vol plain`, mountPoint)
	refused(t, "Input/output error", readPlain)
	sh(t, "systemctl restart %s", gatewayUnit)
	refused(t, "Input/output error", readPlain)
	refused(t, "still attached for another snapshot", "rmr-nbd snapshot attach vol plain")
	sh(t, "rmr-nbd snapshot detach vol plain; rmr-nbd snapshot attach vol plain; %s", readPlain)
}

// testRollbackRecipe follows the manual while two snapshots are attached.
func testRollbackRecipe(t *testing.T) {
	sh(t, `echo '%s %s ext4 noauto' >/etc/fstab
		echo before >%[2]s/note
		rmr-nbd snapshot create vol before-upgrade %[3]s
		echo after >%[2]s/note`, poolDevice, mountPoint, freezeFlags)
	recipe := shellBlocks(t, "snapshots.md", "Rolling back")[0]
	sh(t, "%s", strings.Replace(recipe, "snapshot rollback", "snapshot rollback --yes", 1)) // there is no terminal to ask on
	equal(t, "note", read(t, mountPoint+"/note"), "before")

	sh(t, "umount %s; rmr-nbd detach vol; %s", mountPoint, readPlain)
	equal(t, "the gateway with only snapshots attached", property(t, gatewayUnit, "ActiveState"), "active")
	sh(t, "systemctl restart %s; mount %s", gatewayUnit, mountPoint)
}

// testSnapshotsAtShutdown runs the unit's last command, with a systemctl that says that the host is stopping.
// The gateway must exit with its last device.
func testSnapshotsAtShutdown(t *testing.T) {
	out := sh(t, `printf '#!/bin/sh\necho stopping\n' | install -D /dev/stdin /run/stopping/systemctl
		PATH=/run/stopping:$PATH /usr/lib/rmr/detach-at-shutdown vol`)
	equal(t, "devices that were detached", strings.Count(out, ": detached /dev/nbd"), 3)
	equal(t, "mounts", sh(t, "grep -c ^/dev/nbd /proc/mounts || :"), "0")
	eventually(t, "the gateway has exited", func() bool { return property(t, gatewayUnit, "ActiveState") == "inactive" })
	equal(t, "links", sh(t, "udevadm settle; shopt -s nullglob; echo /dev/rmr/*"), "")
}
