//go:build guest

package nbd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestGuestMissingDriver(t *testing.T) {
	// Debian's kernel loads the module by itself if it can.
	const loader = "/proc/sys/kernel/modprobe"
	usual, err := os.ReadFile(loader)
	check(t, err)
	check(t, os.WriteFile(loader, []byte("/bin/false"), 0))
	defer func() { check(t, os.WriteFile(loader, usual, 0)) }()
	run(t, "rmmod", "nbd")
	defer run(t, "modprobe", "nbd")
	contains(t, launch(t, newDisk(t)).first, "modprobe nbd")
	if devices := find(t, ""); len(devices) != 0 {
		t.Errorf("found %v without a driver", devices)
	}
}

func TestGuestAttach(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Export.BlockSize, config.Attach.Path = 4096, "/dev/nbd40" // past those that the module makes
	d := serve(t, config, false)
	want := KernelDevice{Index: 40, ID: config.Attach.ID, Size: config.Export.Size, BlockSize: 4096}
	if got := find(t, "test:TestGuestAttach:"); len(got) != 1 || got[0] != want || !want.Served() {
		t.Errorf("found %+v, want %+v and served", got, want)
	}
	if got := find(t, "other:"); len(got) != 0 {
		t.Errorf("another prefix finds %v", got)
	}
	if n, err := socketCount(40); err != nil || n != min(4, runtime.NumCPU()) {
		t.Errorf("%d queues, %v", n, err)
	}
	contains(t, d.sysfs("queue/write_cache"), "write back")
	contains(t, d.sysfs("queue/fua"), "1")
	for _, limit := range []string{"queue/discard_max_bytes", "queue/write_zeroes_max_bytes"} {
		if d.sysfs(limit) == "0" {
			t.Errorf("%s is 0", limit)
		}
	}

	refused := func(change func(*daemonConfig), words ...string) {
		t.Helper()
		other := config
		change(&other)
		contains(t, launch(t, other).first, words...)
	}
	refused(func(*daemonConfig) {}, "busy", fmt.Sprint("process ", d.cmd.Process.Pid))
	refused(func(c *daemonConfig) { c.UID = 65534 }, "CAP_SYS_ADMIN", "run as root")
	unused, err := os.Open("/dev/nbd13")
	check(t, err)
	refused(func(c *daemonConfig) { c.Attach.ID, c.Attach.Path = "other", "/dev/nbd13" }, "busy", "has /dev/nbd13 open")
	check(t, unused.Close())

	d.kill()
	if want.Served() {
		t.Error("served after the kill")
	}
	refused(func(c *daemonConfig) { c.Attach.Path = "/dev/nbd13" }, "attached as /dev/nbd40")
	refused(func(c *daemonConfig) { c.Export.BlockSize = 512 }, "blocks have 4096 bytes")
	refused(func(c *daemonConfig) { c.Export.Size /= 2 }, "the export only")
	refused(func(c *daemonConfig) { c.Export.ReadOnly = true }, "read-only")
	config.Attach.Path, config.Attach.Connections = "", 1
	serve(t, config, true)
	startLoad(t, "/dev/nbd40", 0).stop()
}

func TestGuestReadOnly(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Export.ReadOnly, config.Attach.Connections = true, 1
	d := serve(t, config, false)
	file := openDirect(t, d.device.Path())
	if _, err := file.WriteAt(aligned(t, 4096), 0); !errors.Is(err, unix.EPERM) || !d.device.ReadOnly {
		t.Errorf("write to %+v: %v", d.device, err)
	}
	d.ask("shut down")
	serve(t, config, true)
	_, err := file.ReadAt(aligned(t, 4096), 0)
	check(t, err)
	check(t, file.Close())
	check(t, Detach(patient(t), d.device, false))
}

func expectBusy(t *testing.T, d KernelDevice, words ...string) {
	t.Helper()
	err := Detach(patient(t), d, false)
	if !errors.Is(err, ErrBusy) || !d.Attached() {
		t.Fatalf("detach of a device in use: %v", err)
	}
	contains(t, err.Error(), words...)
}

func expectGone(t *testing.T, d KernelDevice) {
	t.Helper()
	eventually(t, "the device is gone", func() bool { return !d.Attached() })
}

func TestGuestDetach(t *testing.T) {
	t.Parallel()
	d := serve(t, newDisk(t), false)
	file := openDirect(t, d.device.Path())
	expectBusy(t, d.device, fmt.Sprint("process ", os.Getpid()))
	check(t, file.Close())
	dir, _ := mount(t, d.device.Path())
	expectBusy(t, d.device, "unmount")
	check(t, unix.Unmount(dir, 0))

	flushes := d.ask("flushes")
	check(t, Detach(patient(t), d.device, false))
	if d.ask("flushes") == flushes {
		t.Error("detached without a flush")
	}
	contains(t, d.ask("wait"), ErrDetached.Error())
	expectGone(t, d.device)
}

func TestGuestDetachByForce(t *testing.T) {
	t.Parallel()
	d := serve(t, newDisk(t), false)
	file := openDirect(t, d.device.Path())
	check(t, Detach(patient(t), d.device, true))
	contains(t, d.ask("wait"), ErrDetached.Error())
	if _, err := file.WriteAt(aligned(t, 4096), 0); err == nil {
		t.Error("a write succeeded after the detach")
	}
	check(t, file.Close())
	expectGone(t, d.device)
}

func TestGuestDetachWhileWaiting(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Hold, config.Attach.Timeout = true, time.Second
	d := serve(t, config, false)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := Detach(ctx, d.device, false); !errors.Is(err, context.DeadlineExceeded) || !d.device.Attached() {
		t.Fatalf("detach without a flush: %v", err)
	}
	check(t, Detach(ctx, d.device, true))
	expectGone(t, d.device)
	d.ask("release")
	contains(t, d.ask("wait"), ErrDetached.Error())
}

func TestGuestDetachWithoutServer(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Grace = 10 * time.Minute // waiting for it would hang the test
	for _, opened := range []bool{false, true} {
		d := serve(t, config, false)
		if !opened {
			d.kill() // the first open will try to read the partition table
		} else {
			holder, err := unix.Open(d.device.Path(), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
			check(t, err)
			d.kill()
			expectBusy(t, d.device, "force")
			check(t, unix.Close(holder))
		}
		check(t, Detach(patient(t), d.device, false))
		expectGone(t, d.device)
	}
}

func TestGuestNBDClient(t *testing.T) {
	t.Parallel()
	r, certs := newRig(t, Limits{}, ExportConfig{}), newCerts(t)
	port := func(addr net.Addr) string { return fmt.Sprint(addr.(*net.TCPAddr).Port) }
	plain, secure := port(r.listen("tcp", nil)), port(r.listen("tcp", certs.load(t, "server")))
	const device = "/dev/nbd14"
	contains(t, runRefused(t, "nbd-client", "127.0.0.1", secure, device, "-N", "disk"), "TLS")

	for i, args := range [][]string{
		{"-unix", r.addr.String(), device},
		{"127.0.0.1", plain, device, "-connections", "2"},
		{"127.0.0.1", secure, device, "-tlshostname", "localhost", "-cacertfile", certs.path("ca-cert"),
			"-certfile", certs.path("client-cert"), "-keyfile", certs.path("client-key")},
	} {
		// With TLS a proxy stays behind, which must not inherit our pipes.
		run(t, "sh", append([]string{"-c", `nbd-client "$@" >"$0" 2>&1 || { cat "$0"; exit 1; }`,
			t.TempDir() + "/log", "-N", "disk"}, args...)...)
		load := &load{file: openDirect(t, device)}
		check(t, load.round(1<<20, aligned(t, 1<<20), aligned(t, 1<<20), byte(i)))
		check(t, load.file.Close())
		if got := r.disk.bytesAt(1<<20, 1)[0]; got != byte(i+1) {
			t.Errorf("%q: the disk holds %d", args, got)
		}
		run(t, "nbd-client", "-d", device)
		expectGone(t, KernelDevice{Index: 14})
	}
}
