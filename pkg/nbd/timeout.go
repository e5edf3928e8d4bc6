package nbd

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	driverQueueDepth = 128
	// usualRequestKiB is the block layer's default for the largest request, for a host without /sys.
	usualRequestKiB = 1280
)

// Backlog returns the most requests that the kernel has in flight at once, and their bytes.
func (a *Attachment) Backlog() (requests int, bytes int64) {
	sockets, err := socketCount(a.device.Index)
	if err != nil {
		sockets = a.config.Connections
	}
	requests = sockets * driverQueueDepth
	kib, err := sysNumber(a.device.Index, "queue/max_sectors_kb")
	if err != nil {
		kib = usualRequestKiB
	}
	return requests, int64(requests) * (kib << 10)
}

type timeoutCall struct {
	ctx     context.Context
	timeout time.Duration
	result  chan error
}

// SetTimeout changes [AttachConfig.Timeout]. A request keeps the time-out that it began
// with, so after raising it, SetTimeout waits until the earlier ones are answered.
func (a *Attachment) SetTimeout(ctx context.Context, timeout time.Duration) error {
	err := a.trySetTimeout(ctx, timeout)
	for errors.Is(err, errNotAnswering) && ctx.Err() == nil {
		err = a.trySetTimeout(ctx, timeout)
	}
	if err != nil {
		return fmt.Errorf("set the time-out of %s: %w", a.device.Path(), err)
	}
	return nil
}

func (a *Attachment) trySetTimeout(ctx context.Context, timeout time.Duration) error {
	call := timeoutCall{ctx, timeout, make(chan error, 1)}
	select {
	case a.timeouts <- call:
		return <-call.result
	case <-a.leaving.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *supervisor) changeTimeout(ctx context.Context, timeout time.Duration) error {
	if err := s.setTimers(timeout); err != nil {
		return err
	}
	s.timeout = timeout
	if timeout > s.config.Timeout && !s.outlastShortTimers(ctx) {
		return errNotAnswering
	}
	s.config.Timeout = timeout
	return nil
}

// outlastShortTimers waits until the requests that began before the timers were lengthened are answered.
func (s *supervisor) outlastShortTimers(ctx context.Context) (answered bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.leaving, cancel)()
	// The second round is for those that were waiting for room in a socket.
	for range 2 {
		if !s.current.awaitAnswers(ctx.Done()) {
			return false
		}
	}
	return true
}
