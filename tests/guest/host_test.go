//go:build guest

package guest

import (
	"os"
	"strings"
	"testing"
)

// otherStords stand in for the manual's second and third storage hosts.
const otherStords = "rmr-stord-12 rmr-stord-13"

// scripts/system-test builds these versions of the .deb. The last two hold the same code.
const release1, today, later = "1.0.0", "2.0.0", "2.0.1"

// packages returns a folder that holds one version of the .deb.
func packages(t *testing.T, version string) string {
	dir := os.Getenv("RMR_PACKAGES")
	if dir == "" {
		t.Fatal("run this test with scripts/system-test")
	}
	return dir + "/" + version
}

// prepareHost makes the guest the host that the manual speaks of, from now on and at the next boot.
func prepareHost(t *testing.T) {
	// Each reload of systemd runs its generators, and the manual needs only that of fstab.
	sh(t, `mkdir -p /etc/systemd/system-generators
		for generator in /usr/lib/systemd/system-generators/*; do
			[[ $generator == *fstab* ]] || : >/etc/systemd/system-generators/${generator##*/}
		done`)
	sh(t, `cat >/etc/systemd/system/fabric.service <<-END
			[Unit]
			Wants=network.target
			Before=network.target network-online.target
			[Service]
			Type=oneshot
			RemainAfterExit=yes
			ExecStart=$(realpath ../../scripts/fabric) up
			ExecStart=sh -ec 'for n in 11 12 13; do ip addr add 10.0.0.\$\$n/24 dev s0; done'
			ExecStop=ip link set s0 down
			[Install]
			WantedBy=network-online.target
		END
		echo 'ENV{ID_SERIAL}=="disk0", SYMLINK+="disk/by-id/YOUR-DISK"' >/etc/udev/rules.d/80-your-disk.rules
		udevadm control --reload
		udevadm trigger --settle /dev/vda

		# Emulation makes these slow, and the package needs none of them.
		rm -rf /var/lib/man-db/auto-update /var/lib/apt/lists /etc/apt/sources.list* /etc/apt/apt.conf.d/*
		known=$(dpkg-query --status dpkg libc6 | grep -E '^(Package|Status|Maintainer|Architecture|Multi-Arch|Version|Description):|^$')
		echo "$known" >/var/lib/dpkg/status
		: >/var/lib/dpkg/triggers/File
		ln -s /dev/null /etc/systemd/system/getty.target
		ln -s /dev/null /etc/systemd/system/systemd-logind.service

		# A container image may answer dpkg's questions in advance, or leave out the manual.
		rm -f /etc/dpkg/dpkg.cfg.d/*
		echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/fast

		mkdir -p /etc/systemd/system/guest.service.d
		printf '[Unit]\nWants=multi-user.target remote-fs.target\n' >/etc/systemd/system/guest.service.d/boot.conf
		mkdir -p /var/log/journal
		journalctl --flush
		systemctl enable --now fabric`)
}

// copyStordUnit gives one of the other hosts a copy of the packaged unit, with its stores in files.
func copyStordUnit(t *testing.T, unit string) {
	sh(t, `n=%s
		sed -e "s|^ExecStart=.*|& --dir /var/lib/rmr-$n --listen rdma://10.0.0.$n|" \
			-e "s/^\(State\|Runtime\)Directory=.*/&-$n/" \
			-e '/^After=/a Before=rmr-nbd@vol.service' \
			/usr/lib/systemd/system/rmr-stord.service >/etc/systemd/system/rmr-stord-$n.service`,
		strings.TrimPrefix(unit, "rmr-stord-"))
}

func addOtherHosts(t *testing.T) {
	for unit := range strings.FieldsSeq(otherStords) {
		copyStordUnit(t, unit)
	}
	sh(t, "systemctl enable --now %s", otherStords)
	// The manual's own create gets only one try.
	const flags = " --key-file /etc/rmr/key --member rdma://10.0.0.11 --member rdma://10.0.0.12 --member rdma://10.0.0.13"
	whenReachable(t, "rmr-nbd create probe --size 1M"+flags)
	whenReachable(t, "rmr-nbd delete probe --yes"+flags)
}

func property(t *testing.T, unit, name string) string {
	t.Helper()
	return sh(t, "systemctl show --value --property %s %s", name, unit)
}

// requireVersion asks the program that a unit runs, which may no longer be the one on the disk.
func requireVersion(t *testing.T, unit, version string) {
	t.Helper()
	if got := sh(t, "/proc/%s/exe --version", property(t, unit, "MainPID")); !strings.Contains(got, " "+version+" ") {
		t.Fatalf("%s runs %s, not version %s", unit, got, version)
	}
}

func logJournalOnFailure(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := try(t, "systemctl list-jobs; journalctl --no-hostname -o short-monotonic -n 150")
			t.Log(out)
		}
	})
}
