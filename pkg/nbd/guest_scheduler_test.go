//go:build guest

package nbd

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// These tests change what all devices share, so none of them is parallel.

func setDeadlineScheduler(t *testing.T, index int) {
	t.Helper()
	check(t, os.WriteFile(sysPath(index, schedulerFile), []byte("mq-deadline"), 0))
}

func (d *daemon) hasScheduler(name string) bool {
	return strings.Contains(d.sysfs(schedulerFile), "["+name+"]")
}

func (d *daemon) expectScheduler(name string) {
	d.t.Helper()
	if !d.hasScheduler(name) {
		d.t.Errorf("%s has the schedulers %q, want %s", d.device.Path(), d.sysfs(schedulerFile), name)
	}
}

func TestGuestSchedulerIsRemoved(t *testing.T) {
	for index := range 5 {
		setDeadlineScheduler(t, index)
	}
	// The first device is someone else's, and the second is open.
	config := newDisk(t)
	config.Attach.Path, config.Attach.Connections = "/dev/nbd0", 1
	first := serve(t, config, false)
	first.expectScheduler("none")
	setDeadlineScheduler(t, 0)
	unused, err := os.Open("/dev/nbd1")
	check(t, err)
	defer unused.Close()

	t.Run("two at once", func(t *testing.T) {
		var rivals []*daemon
		for i := range 2 {
			config := newDisk(t)
			config.Attach.ID += fmt.Sprint(":", i) // newDisk detaches by the prefix
			config.Standby, config.Hold = true, true
			rivals = append(rivals, launch(t, config))
		}
		for _, d := range rivals {
			_, err := fmt.Fprintln(d.in, "attach")
			check(t, err)
		}
		for _, d := range rivals {
			path, _, _ := strings.Cut(d.line(), " ")
			d.device.Index, err = ParseDevicePath(path)
			check(t, err)
			d.expectScheduler("none")
			d.ask("release")
		}
		if got := min(rivals[0].device.Index, rivals[1].device.Index); got != 2 {
			t.Errorf("the first free device is 2, and the lowest taken is %d", got)
		}
	})
	first.expectScheduler("mq-deadline")
}

// A change of scheduler would wait for the request, and the request for the next daemon.
func TestGuestSchedulerDoesNotHoldUpResume(t *testing.T) {
	config := newDisk(t)
	d := serve(t, config, false)
	setDeadlineScheduler(t, d.device.Index)
	file, buffer := openDirect(t, d.device.Path()), aligned(t, 4096)
	d.ask("hold")
	read := make(chan error)
	go func() {
		_, err := file.ReadAt(buffer, 0)
		read <- err
	}()
	d.awaitHeld()
	d.kill()

	config.Hold = true
	d = serve(t, config, true)
	d.expectScheduler("mq-deadline")
	d.ask("release")
	check(t, <-read)
	check(t, file.Close())
}

func TestGuestSchedulerUnderReadOnlySys(t *testing.T) {
	setDeadlineScheduler(t, 0)
	check(t, unix.Mount("", "/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	defer func() { check(t, unix.Mount("", "/sys", "", unix.MS_REMOUNT|unix.MS_BIND, "")) }()
	d := serve(t, newDisk(t), false)
	d.expectScheduler("mq-deadline")
	startLoad(t, d.device.Path(), 0).stop()
}

// startUdev runs udev with the package's rules, after one that gives every nbd device a scheduler.
func startUdev(t *testing.T) {
	const rules = "/run/udev/rules.d/"
	ours, err := os.ReadFile("../../packaging/systemd/udev.rules")
	check(t, err)
	check(t, os.MkdirAll(rules, 0o755))
	t.Cleanup(func() { check(t, os.RemoveAll("/run/udev")) })
	check(t, os.WriteFile(rules+"69-rmr.rules", ours, 0o644))
	check(t, os.WriteFile(rules+"60-scheduler.rules", []byte(`KERNEL=="nbd*", ATTR{queue/scheduler}="mq-deadline"`+"\n"), 0o644))
	udev := exec.Command("/lib/systemd/systemd-udevd", "--resolve-names=never")
	check(t, udev.Start())
	t.Cleanup(func() {
		check(t, udev.Process.Signal(unix.SIGTERM))
		check(t, udev.Wait())
	})
	eventually(t, "udev answers", func() bool { return exec.Command("udevadm", "control", "--ping").Run() == nil })
}

func TestGuestSchedulerUnderUdev(t *testing.T) {
	startUdev(t)
	config := newDisk(t)
	other := serve(t, config, false)
	config.Attach.ID, config.Attach.Path = "rmr:vol:1", "/dev/nbd41" // made on demand
	pool := serve(t, config, false)
	defer func() { check(t, Detach(patient(t), pool.device, true)) }()
	run(t, "udevadm", "settle")
	pool.expectScheduler("none")

	run(t, "udevadm", "trigger", "--settle", pool.device.Path(), other.device.Path())
	pool.expectScheduler("none")
	other.expectScheduler("mq-deadline")
}
