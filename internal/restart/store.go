package restart

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"
)

const (
	// storedName is the carrier's name in systemd's store.
	storedName     = "rmr-restart"
	notifyPatience = 5 * time.Second
)

// UnderSystemd reports whether [Store] has somebody to send to.
func UnderSystemd() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// Store leaves duplicates of the files with systemd. If the unit has FileDescriptorStoreMax=
// and is being restarted, its next process gets them. Otherwise systemd closes them.
func Store(b Bundle) error {
	carrier, err := pack(b)
	if err != nil {
		return err
	}
	defer carrier.Close()
	if err := removeStored(); err != nil {
		return err
	}
	// Without FDPOLL=0, systemd would drop the carrier because its other end is closed.
	return notify("FDSTORE=1\nFDPOLL=0\nFDNAME="+storedName, rights(carrier))
}

func removeStored() error { return notify("FDSTOREREMOVE=1\nFDNAME="+storedName, nil) }

// storedCarrier returns the carrier that systemd has given to this process, or nil.
func storedCarrier() (carrier *os.File) {
	for _, f := range activation.Files(true) {
		if f.Name() != storedName || carrier != nil {
			f.Close()
			continue
		}
		carrier = f
		_ = removeStored() // It will be empty, and Store removes it too.
	}
	return carrier
}

// notify is sd_notify with a control message, which go-systemd cannot send.
func notify(text string, control []byte) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	patience := unix.NsecToTimeval(notifyPatience.Nanoseconds())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &patience); err != nil {
		return err
	}
	to := &unix.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}
	for {
		err := unix.Sendmsg(fd, []byte(text), control, to, 0)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("notify systemd: %w", err)
		}
	}
}
