// Package freeze holds a mounted file system still for a bounded time, and thaws it whatever
// becomes of the caller. It knows nothing of pools or snapshots.
//
// The kernel does not thaw a file system when the process that froze it dies. So the freezing is
// done by a second process, the guard, which leaves the caller's session and control group. It
// thaws when its standard input ends, as that does when the caller dies, or when the time is up.
// If it is the guard that dies, the caller thaws.
package freeze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// thawPatience is how long a caller waits for the thaw, which has to write to the disk.
const thawPatience = 10 * time.Second

// The reasons for which a file system may have changed before [Frozen.Thaw].
var (
	ErrExpired     = errors.New("the time was up")
	ErrThawedEarly = errors.New("another program thawed it")
	ErrGuardDied   = errors.New("the process that guards the freeze has died")
)

// Frozen is a file system that this process has frozen.
type Frozen struct {
	// Deadline is when it is thawed at the latest.
	Deadline time.Time
	// SharesGroup says that the guard could not leave the caller's control group, and would be killed with that.
	SharesGroup bool

	mount   *Mount
	release io.Closer     // the guard's standard input
	reports <-chan report // closed when the guard has ended
}

// Freeze returns when the file system is frozen, which it then stays until limit has passed since the call.
// guardArgs make this program call [Guard]. After an error the file system is thawed as soon as its disk allows.
func (m *Mount) Freeze(ctx context.Context, limit time.Duration, guardArgs ...string) (*Frozen, error) {
	f := &Frozen{Deadline: time.Now().Add(limit), mount: m}
	if err := f.startGuard(limit, guardArgs); err != nil {
		return nil, fmt.Errorf("cannot start the process that guards the freeze: %w", err)
	}
	ctx, cancel := context.WithDeadline(ctx, f.Deadline)
	defer cancel()
	if err := f.awaitFrozen(ctx); err != nil {
		f.release.Close()
		return nil, fmt.Errorf("cannot freeze %s: %w", m.Path, err)
	}
	return f, nil
}

func (f *Frozen) startGuard(limit time.Duration, args []string) error {
	// Under this path the process has another name than ours, so a kill by name misses it.
	guard := exec.Command("/proc/self/exe", args...)
	guard.Args[0] = os.Args[0]
	guard.Dir = "/"
	guard.ExtraFiles = []*os.File{f.mount.dir}
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, inputErr := guard.StdinPipe()
	output, outputErr := guard.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	reports := make(chan report, maxReports)
	go func() {
		defer close(reports)
		readReports(output, reports)
		_ = guard.Wait() // Its reports have told all.
	}()
	f.release = input
	f.reports = reports
	return json.NewEncoder(input).Encode(order{Limit: limit})
}

func readReports(output io.Reader, reports chan<- report) {
	decoder := json.NewDecoder(output)
	for range maxReports {
		var r report
		if err := decoder.Decode(&r); err != nil {
			return
		}
		reports <- r
	}
}

func (f *Frozen) awaitFrozen(ctx context.Context) error {
	begun := false
	for {
		select {
		case <-ctx.Done():
			return whyGivenUp(ctx)
		case r, alive := <-f.reports:
			switch {
			case !alive && begun:
				return f.thawForGuard()
			case !alive:
				return ErrGuardDied
			case r.Errno != 0:
				return explainRefusal(r.Errno)
			case r.Step == stepFrozen:
				return nil
			}
			begun = true
			f.SharesGroup = r.SharesGroup
		}
	}
}

func whyGivenUp(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w before its data was written; it takes writes again as soon as its disk answers", ErrExpired)
	}
	return ctx.Err()
}

func explainRefusal(errno unix.Errno) error {
	switch errno {
	case unix.EBUSY:
		return errors.New("another program has frozen it, and it is left so; wait until that has thawed it")
	case unix.EPERM:
		return errors.New("that needs CAP_SYS_ADMIN; run as root")
	case unix.EOPNOTSUPP, unix.ENOTTY:
		return errors.New("its kind of file system cannot be frozen")
	default:
		return errno
	}
}

// Thaw lets writes go on. It returns nil only if the file system has been frozen until now.
func (f *Frozen) Thaw() error {
	f.release.Close()
	select {
	case <-time.After(thawPatience):
		return fmt.Errorf("the disk of %s does not answer; it is thawed as soon as that does", f.mount.Path)
	case r, alive := <-f.reports:
		switch {
		case !alive:
			return f.thawForGuard()
		case r.Errno == unix.EINVAL:
			return ErrThawedEarly
		case r.Errno != 0:
			return f.stillFrozen(r.Errno)
		case r.Expired:
			return ErrExpired
		}
		return nil
	}
}

func (f *Frozen) thawForGuard() error {
	errno := ioctl(f.mount.dir, fiThaw)
	if errno != 0 && errno != unix.EINVAL {
		return f.stillFrozen(errno)
	}
	return ErrGuardDied
}

func (f *Frozen) stillFrozen(cause unix.Errno) error {
	return fmt.Errorf("%s is still frozen: %w; thaw it with `fsfreeze --unfreeze %[1]s`", f.mount.Path, cause)
}
