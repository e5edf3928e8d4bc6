package rig

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPU is the time that all the process's threads have run.
func (p *Process) CPU() time.Duration {
	p.rig.T.Helper()
	const schedulerClock = 2 // as clock_getcpuclockid(3) encodes it
	var ts unix.Timespec
	p.rig.Must(unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &ts))
	return time.Duration(ts.Nano())
}

// PeakMemory is the most bytes that were resident since the start or ResetPeak.
func (p *Process) PeakMemory() (bytes int64) {
	p.rig.T.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	p.rig.Must(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	p.rig.Must(err)
	return bytes << 10
}

// ResetPeak makes PeakMemory start from what is resident now.
func (p *Process) ResetPeak() {
	p.rig.T.Helper()
	p.rig.Must(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.PID()), []byte("5"), 0))
}

// DiskRead is the number of bytes that the process has had read from disks.
func (p *Process) DiskRead() (bytes int64) {
	p.rig.T.Helper()
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID()))
	p.rig.Must(err)
	_, rest, _ := strings.Cut(string(counts), "read_bytes:")
	_, err = fmt.Sscan(rest, &bytes)
	p.rig.Must(err)
	return bytes
}
