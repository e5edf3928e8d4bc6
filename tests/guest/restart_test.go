//go:build guest

package guest

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestGuestNBDClientOutlivesRestarts(t *testing.T) {
	c := newCluster(t, overTCP, "32M")
	sh(t, "nbd-client -unix %s /dev/nbd0 -N vol -connections 2; mkfs.ext4 -q /dev/nbd0; mount /dev/nbd0 %s", poolSocket, mountPoint)
	l := startLoad(t)
	for n := range 3 {
		must(t, c.gateway.cmd.Process.Signal(syscall.SIGUSR2))
		eventually(t, "the connections are resumed", func() bool {
			c.gateway.mustRun(t)
			return strings.Count(read(t, c.gateway.log), "resumed NBD connections") > n
		})
		l.survived(t, "SIGUSR2")
	}
	l.verify(t)
	sh(t, "umount %s; e2fsck -fn /dev/nbd0", mountPoint)
	noKernelErrors(t)
	awaitHealthy(t)
	sh(t, "nbd-client -d /dev/nbd0")
	c.gateway.stop(t)
	c.stopStords(t)
	equal(t, "first difference between the copies", firstDifference(t), -1)
}

func TestGuestDeviceOutlivesAnExec(t *testing.T) {
	c := newCluster(t, overRDMA, "32M", "--device", "auto")
	mountExt4(t)
	l := startLoad(t)
	must(t, c.gateway.cmd.Process.Signal(syscall.SIGUSR2))
	eventually(t, "the device is resumed", func() bool {
		c.gateway.mustRun(t)
		return strings.Count(read(t, c.gateway.log), "serving the device") == 2
	})
	l.survived(t, "SIGUSR2")
	l.verify(t)
	c.finish(t)
}

// TestUnitKeepsNBDClient runs the package's unit, and so needs `guest-test -s`.
func TestUnitKeepsNBDClient(t *testing.T) {
	const member = "tcp://127.0.0.1:7001"
	dir := t.TempDir()
	log := filepath.Join(dir, "unit.log")
	// Under emulation, udev's look at each new device takes longer than all the rest.
	sh(t, "udevadm control --stop-exec-queue --timeout 1 || true; mkdir -p %s", mountPoint)
	stord := start(t, filepath.Join(dir, "stord.log"), "rmr-stord", "serve", "--dir", filepath.Join(dir, "stord"), "--listen", member)
	t.Cleanup(func() { stord.kill(t) })
	whenReachable(t, "rmr-nbd create vol --size 16M --member "+member)
	t.Cleanup(func() {
		out, _ := try(t, "cat %s; systemctl stop %s", log, gatewayUnit)
		if t.Failed() {
			t.Log(out)
		}
	})
	sh(t, `cp "$(command -v rmr-nbd)" /usr/bin/
		install -D -t /usr/lib/rmr ../../packaging/systemd/detach-at-shutdown
		install -D -t /run/systemd/system -m 644 ../../packaging/systemd/rmr-nbd@.service
		mkdir -p /etc/rmr /run/systemd/system/%[1]s.d
		printf '[Service]\nStandardOutput=append:%[2]s\n' >/run/systemd/system/%[1]s.d/log.conf
		printf 'member = ["%[3]s"]\nio-timeout = "1m"\nsocket-group = "nogroup"\n' >/etc/rmr/nbd.toml
		systemctl start %[1]s`, gatewayUnit, log, member)
	sh(t, "nbd-client -unix %s /dev/nbd0 -N vol; mkfs.ext4 -q /dev/nbd0; mount /dev/nbd0 %s", poolSocket, mountPoint)
	t.Log("mounted")

	const replace = "mv /usr/bin/rmr-nbd.new /usr/bin/rmr-nbd; "
	l := startLoad(t)
	for n, command := range []string{
		"systemctl restart ",
		"systemctl kill --kill-who=main --signal USR2 ",
		"cp /usr/bin/rmr-nbd{,.new}; " + replace + "systemctl restart ",
	} {
		sh(t, "%s", command+gatewayUnit)
		eventually(t, "the connection is resumed", func() bool { return strings.Count(read(t, log), "resumed NBD connections") > n })
		l.survived(t, command)
	}
	l.verify(t)
	sh(t, "umount %s; e2fsck -fn /dev/nbd0", mountPoint)
	noKernelErrors(t)
	equal(t, "restarts after a failure", property(t, gatewayUnit, "NRestarts"), "0")
	sh(t, "setpriv --reuid=nobody --regid=nogroup --clear-groups test -w %s", poolSocket)

	expectClosed := func() {
		eventually(t, "the sockets are closed", func() bool { return !strings.Contains(read(t, "/proc/net/unix"), poolSocket) })
		refused(t, "Input/output error", "dd if=/dev/nbd0 of=/dev/null bs=4k count=1 iflag=direct")
		sh(t, "nbd-client -d /dev/nbd0")
	}
	sh(t, "systemctl stop %s", gatewayUnit)
	expectClosed()

	// Like release 1, this successor refuses the rehearsal, and would hold whatever it inherits.
	sh(t, `systemctl start %s
		nbd-client -unix %s /dev/nbd0 -N vol
		printf '#!/bin/sh\n[ "$2" = vol ] && exec sleep 1000\n' >/usr/bin/rmr-nbd.new
		chmod +x /usr/bin/rmr-nbd.new; %s systemctl restart --no-block %[1]s`, gatewayUnit, poolSocket, replace)
	expectClosed()
}
