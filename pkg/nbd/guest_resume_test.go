//go:build guest

package nbd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestGuestMountSurvivesKill(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	d := serve(t, config, false)
	dir, unmount := mount(t, d.device.Path())
	load := startLoad(t, dir+"/file", gentle)

	d.ask("hold") // so that requests are sure to be lost
	d.awaitHeld()
	d.kill()
	other := config
	other.Attach.ID, other.Attach.Path = "another", d.device.Path()
	contains(t, launch(t, other).first, "attached to other data", config.Attach.ID)
	serve(t, config, true)
	t.Logf("stall after a kill, with the default time-out: %v", load.stall())

	load.stop()
	unmount()
}

func TestGuestHandover(t *testing.T) {
	config := newDisk(t)
	config.Attach.Timeout = 20 * time.Second // a request left to this timer would stand out
	config.Delay = 20 * time.Millisecond     // so that some request is always in flight
	d := serve(t, config, false)
	load := startLoad(t, d.device.Path(), 0)
	t.Logf("longest round with no restart: %v", load.stall())
	config.Standby = true // starting a process under emulation would dwarf the stall
	rounds, clean := 0, 0
	for ; rounds < soak(3, 20) || 2*clean <= rounds && rounds < 11; rounds++ {
		next := launch(t, config)
		next.device = d.device
		load.stall()
		d.ask("shut down")
		if strings.Join(strings.Fields(d.sysfs("inflight")), " ") == "0 0" {
			clean++
		}
		contains(t, next.ask("attach"), d.device.Path()+" true")
		t.Logf("stall over a hand-over: %v", load.stall())
		d.kill()
		d = next
	}
	t.Logf("%d of %d hand-overs left no request to the kernel's timers", clean, rounds)
	if 2*clean <= rounds {
		t.Error("that should be all but the odd one")
	}
	load.stop()
}

func soak[T int | time.Duration](usual, long T) T {
	if os.Getenv("RMR_SOAK") == "1" {
		return long
	}
	return usual
}

// The device is resumed by a process that cannot serve yet, and waits for longer than the grace period.
func TestGuestLongWait(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout, config.Attach.Grace = soak(time.Second, 0), soak(6*time.Second, 0)
	d := serve(t, config, false)
	load := startLoad(t, d.device.Path(), gentle)
	d.kill()
	config.Hold = true
	d = serve(t, config, true)
	d.awaitHeld()

	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.cmd.Process.Pid))
		check(t, err)
		return len(entries)
	}
	before := descriptors()
	const mostInFlight = 3 + 8 // the kernel may cut the load's largest request into pieces of 128 KiB
	time.Sleep(soak(10*time.Second, 5*time.Minute))
	if held, err := strconv.Atoi(d.ask("holding")); err != nil || held > mostInFlight {
		t.Errorf("the device holds %d requests (%v): repeats were read", held, err)
	}
	if now := descriptors(); now > before+3*2+2 { // one more set of sockets
		t.Errorf("open descriptors rose from %d to %d", before, now)
	}
	begin := time.Now()
	d.ask("release")
	t.Logf("I/O waited %v, and went on %v after the device did", load.stall(), time.Since(begin).Round(time.Millisecond))
	load.stop()
	eventually(t, "the time-out is as configured", func() bool {
		return d.sysfs("queue/io_timeout") == strconv.Itoa(soak(1000, 5000))
	})
}

func TestGuestGraceRunsOut(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout, config.Attach.Grace = time.Second, time.Second
	d := serve(t, config, false)
	file := openDirect(t, d.device.Path())
	d.kill()
	if _, err := file.WriteAt(aligned(t, 4096), 0); err == nil {
		t.Error("a write succeeded without a server")
	}
	check(t, file.Close())
}

// The device sits on one write. Were its repeat served, newer data would follow, and be overwritten.
func TestGuestStaleWriteCannotLand(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout = time.Second
	d := serve(t, config, false)
	file, buf := openDirect(t, d.device.Path()), aligned(t, 4096)
	d.ask("hold one write")
	written := make(chan error, 1)
	go func() {
		var err error
		for fill := byte(1); fill <= 2 && err == nil; fill++ {
			copy(buf, pattern(fill, 4096))
			_, err = file.WriteAt(buf, 0)
		}
		written <- err
	}()
	d.awaitHeld()
	time.Sleep(4 * time.Second)
	d.ask("release")
	check(t, <-written)
	_, err := file.ReadAt(buf, 0)
	check(t, err)
	if !bytes.Equal(buf, pattern(2, 4096)) {
		t.Errorf("the block holds write %d, want 2", buf[0])
	}
	check(t, file.Close())
}

func TestGuestZeroSlowerThanTimeout(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout = time.Second
	d := serve(t, config, false)
	file := openDirect(t, d.device.Path())
	d.ask("slow zeroes")
	zeroed := make(chan error, 1)
	go func() { zeroed <- unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_ZERO_RANGE, 0, mib) }()
	eventually(t, "the zeroing ends", func() bool { return len(zeroed) > 0 })
	check(t, <-zeroed)
	if n := d.ask("holding"); n == "0" {
		t.Error("no zero reached the device")
	}
	check(t, file.Close())
}

// A resize that lengthened the timers while the device waits would lose the second write for minutes.
func TestGuestResizeLosesNoRequest(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout = 4 * time.Second
	d := serve(t, config, false)
	file, written := openDirect(t, d.device.Path()), make(chan error, 2)
	write := func(buf []byte, offset int64) {
		_, err := file.WriteAt(buf, offset)
		written <- err
	}
	d.ask("hold")
	go write(aligned(t, 4096), 0)
	d.awaitHeld()
	d.ask("grow")
	time.Sleep(time.Second)
	go write(aligned(t, 4096), mib)
	time.Sleep(6 * time.Second)
	d.ask("release")
	eventually(t, "both writes end", func() bool { return len(written) == 2 })
	check(t, errors.Join(<-written, <-written))
	eventually(t, "the device has grown", func() bool { return find(t, config.Attach.ID)[0].Size == 2*config.Export.Size })
	check(t, file.Close())
}

// A resize that froze the queue while the device waits would keep sockets from being replaced.
func TestGuestResize(t *testing.T) {
	t.Parallel()
	config := newDisk(t)
	config.Attach.Timeout, config.Attach.Grace = time.Second, 3*time.Second
	d := serve(t, config, false)
	load := startLoad(t, d.device.Path(), gentle)
	d.ask("hold")
	d.awaitHeld()
	d.ask("grow")
	time.Sleep(6 * time.Second)
	d.ask("release")
	eventually(t, "the device has grown", func() bool { return find(t, config.Attach.ID)[0].Size == 2*config.Export.Size })
	check(t, load.round(2*config.Export.Size-4096, aligned(t, 4096), aligned(t, 4096), 7))
	load.stop()
	eventually(t, "the time-out is short again", func() bool { return d.sysfs("queue/io_timeout") == "1000" })
}
