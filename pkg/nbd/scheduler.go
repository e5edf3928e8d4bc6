package nbd

// Linux gives an nbd device the mq-deadline scheduler, which sorts and holds back
// requests for the sake of a local disk. Behind a socket that only costs time.
//
// To change the scheduler, the kernel waits for every request in flight, and the
// wait cannot be interrupted. The Device may hold a request for any length of
// time, and a process that is killed in that wait keeps its sockets from its
// successor. So the scheduler is changed before the device is connected, when no
// request can exist, and never on a device that is resumed.

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const schedulerFile = "queue/scheduler"

// hasScheduler reports whether a device has a scheduler. If it cannot tell, it says no.
func hasScheduler(index int) bool {
	choices, _ := sysText(index, schedulerFile) // such as "none [mq-deadline]"
	return strings.Contains(choices, "[") && !strings.Contains(choices, "[none]")
}

// removeScheduler sets the scheduler of a device that is not set up to none.
// The caller closes the lock once it has connected the device. Without the lock
// a rival could find the device free too, and change it after requests have begun.
func removeScheduler(index int) (lock *os.File, err error) {
	lock, err = os.OpenFile(sysPath(index, schedulerFile), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if err := writeNone(lock, index); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func writeNone(scheduler *os.File, index int) error {
	if err := unix.Flock(int(scheduler.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	if _, err := readID(index); !notSetUp(err) {
		return ErrBusy
	}
	if !hasScheduler(index) {
		return nil
	}
	_, err := scheduler.WriteString("none")
	return err
}

// connectWithoutScheduler is [driver.connect], and removes the device's scheduler
// first. Only speed depends on that, so it also connects where it cannot: if /sys
// is read-only, or the driver has yet to make the device.
func (d *driver) connectWithoutScheduler(index int, id string, s settings) (int, error) {
	candidates := []int{index}
	if index == anyIndex {
		candidates, _ = deviceIndexes() // without any, the driver chooses
	}
	for _, candidate := range candidates {
		lock, err := removeScheduler(candidate)
		if err != nil {
			continue
		}
		_, err = d.connect(candidate, id, s)
		lock.Close()
		if !errors.Is(err, unix.EBUSY) {
			return candidate, err
		}
	}
	return d.connect(index, id, s)
}
