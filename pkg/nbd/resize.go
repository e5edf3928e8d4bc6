package nbd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// resizeTimeout is the request time-out while the size changes.
const resizeTimeout = 6 * time.Minute

var errNotAnswering = errors.New("requests are not being answered")

type resizeCall struct {
	ctx    context.Context
	result chan error
}

// Resize tells the kernel the export's size, if that has grown since the device
// was set up. It waits while the [Device] does not answer, and for one request
// time-out after the device was resumed or given new sockets. I/O goes on meanwhile.
func (a *Attachment) Resize(ctx context.Context) error {
	err := a.tryResize(ctx)
	for errors.Is(err, errNotAnswering) {
		err = a.tryResize(ctx)
	}
	if err != nil {
		return fmt.Errorf("resize %s: %w", a.device.Path(), err)
	}
	return nil
}

// tryResize has the supervisor make one attempt.
func (a *Attachment) tryResize(ctx context.Context) error {
	call := resizeCall{ctx, make(chan error, 1)}
	select {
	case a.resizes <- call:
	case <-a.leaving.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-call.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// resize must not let a socket die. The driver waits for all requests in flight
// under a lock that every device of the host needs to replace a socket. Hence it
// lengthens the timers first. But a request with a long timer that is lost with
// its socket stalls for as long, so it does that only while requests are answered,
// and for as short a time as it can.
func (s *supervisor) resize(ctx context.Context) error {
	size := s.export.Size()
	if size == s.size {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.leaving, cancel)()
	stop := ctx.Done()

	g := s.current
	lostAreRepeated := func() bool { return time.Now().After(s.lostUntil) }
	if !g.await(lostAreRepeated, stop) {
		return errNotAnswering
	}
	if !g.awaitAnswers(stop) {
		return errNotAnswering
	}

	long := max(resizeTimeout, s.timeout)
	defer func() { _ = s.setTimers(s.timeout) }() // fails only if the device is gone
	if err := s.setTimers(long); err != nil {
		return err
	}
	if !s.outlastShortTimers(ctx) {
		s.longUntil = time.Now().Add(long)
		return errNotAnswering
	}
	if err := s.driver.reconfigure(s.device, settings{size: size, timeout: s.timeout}); err != nil {
		return err
	}
	s.size = size
	return nil
}

// expectRepeats notes that requests with the given time-out have been lost with their sockets.
func (s *supervisor) expectRepeats(timeout time.Duration) {
	if until := time.Now().Add(timeout + 2*time.Second); until.After(s.lostUntil) {
		s.lostUntil = until
	}
}

// setTimers sets the time-outs for answers, and for sending on the current sockets.
func (s *supervisor) setTimers(d time.Duration) error {
	tv := unix.NsecToTimeval(int64(d))
	err := s.driver.reconfigure(s.device, settings{timeout: d})
	for _, sock := range s.current.sockets {
		err = errors.Join(err, unix.SetsockoptTimeval(sock.theirs, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &tv))
	}
	return err
}
