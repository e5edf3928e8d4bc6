package nbd

import (
	"fmt"
	"time"
)

// maxTimeout is as far as the request time-out is raised for a slow device.
const maxTimeout = 10 * time.Minute

// supervisor is the goroutine that keeps a kernel device supplied with sockets.
// The driver kills a socket whose request is overdue, even if the device is
// only waiting. New sockets keep the grace period from running out; they are
// not read until the old requests have completed, so memory stays bounded.
type supervisor struct {
	*Attachment
	driver  *driver
	release func() // gives up the claim
	sockets int
	late    lateResults
	size    int64         // as the kernel has it
	timeout time.Duration // as the kernel has it
	// lostUntil is when the driver will have repeated all that was lost with earlier sockets.
	lostUntil time.Time
	longUntil time.Time     // when the long timers of a resize that was given up will have fired
	current   *generation   // nil if the device has no sockets of ours
	draining  chan struct{} // the done of the last generation served, until that is closed
}

func (s *supervisor) run() {
	s.err = s.supervise()
	if s.current != nil {
		s.retire()
	}
	s.driver.close()
	if s.draining != nil {
		<-s.draining
	}
	s.release()
	s.beginAbort() // nothing is left to abort, but this ends the contexts
	s.export.leave(s.Attachment)
	close(s.done)
}

func (s *supervisor) supervise() error {
	for {
		g := s.current
		if g.started.IsZero() && s.draining == nil {
			g.start()
		}
		var resizes chan resizeCall
		var timeouts chan timeoutCall
		var probationOver <-chan time.Time
		if !g.started.IsZero() {
			resizes = s.resizes
			timeouts = s.timeouts
			if s.timeout != s.config.Timeout {
				probationOver = time.After(s.probation())
			}
		}
		select {
		case <-s.draining:
			s.draining = nil
		case <-probationOver:
			s.timeout = s.config.Timeout
			s.setTimeout(s.timeout)
		case call := <-resizes:
			call.result <- s.resize(call.ctx)
		case call := <-timeouts:
			call.result <- s.changeTimeout(call.ctx, call.timeout)
		case <-s.leaving.Done():
			s.handOver()
			return nil
		case <-g.dead:
			if err := s.replace(); err != nil {
				return err
			}
			if s.current == nil { // we are leaving
				return nil
			}
		}
	}
}

// probation is how long a generation must last to show that the time-out suits the device.
func (s *supervisor) probation() time.Duration { return 2*s.timeout + 2*time.Second }

func (s *supervisor) setTimeout(d time.Duration) {
	if err := s.driver.reconfigure(s.device, settings{timeout: d}); err != nil && s.device.Attached() {
		s.log.Warn().Err(err).Msg("cannot change the kernel's request time-out")
	}
}

// retire ends the current generation, and reports whether the device is being detached.
func (s *supervisor) retire() (detached bool) {
	g := s.current
	served := !g.started.IsZero()
	s.current = nil
	detached = g.end()
	if served {
		s.draining = g.done
	} else {
		<-g.done
	}
	return detached
}

// replace gives the device new sockets, unless it is gone or we are leaving.
func (s *supervisor) replace() error {
	started := s.current.started
	s.expectRepeats(max(s.timeout, time.Until(s.longUntil)))
	// An overloaded device would spend its time on repeats. Only new requests get the longer time-out.
	if !started.IsZero() && time.Since(started) < s.probation() {
		s.timeout = max(s.timeout, min(2*s.timeout, maxTimeout))
	}
	if detached := s.retire(); detached {
		return ErrDetached
	}
	for pause := 5 * pollInterval; ; pause = time.Second {
		select {
		case <-time.After(pause):
		case <-s.leaving.Done():
			return nil
		}
		if !s.device.Attached() {
			return ErrDetached
		}
		sockets, err := s.reconnect()
		if err != nil {
			if s.device.Attached() {
				s.log.Error().Err(err).Msg("cannot give the kernel new sockets; trying again")
			}
			continue
		}
		if !started.IsZero() {
			s.log.Warn().Msg("requests were not answered in time; replaced the kernel's sockets, and I/O waits without error")
		}
		s.current = newGeneration(s.export, sockets, &s.late)
		return nil
	}
}

// reconnect fills all of the device's slots, as the driver notices that their sockets are dead.
func (s *supervisor) reconnect() ([]*socket, error) {
	var accepted []*socket
	for deadline := time.Now().Add(3 * time.Second); ; time.Sleep(5 * pollInterval) {
		offered, err := newSockets(s.sockets - len(accepted))
		if err == nil {
			err = s.driver.reconfigure(s.device, settings{timeout: s.timeout, grace: s.config.Grace, sockets: offered})
		}
		for _, sock := range offered {
			if sock.accepted() {
				accepted = append(accepted, sock)
			} else {
				sock.close()
			}
		}
		if len(accepted) == s.sockets {
			return accepted, nil
		}
		if err == nil && time.Now().After(deadline) {
			err = fmt.Errorf("%w: another process serves it; stop that first", ErrBusy)
		}
		if err != nil {
			closeSockets(accepted)
			return nil, fmt.Errorf("resume %s: %w", s.device.Path(), err)
		}
	}
}

// handOver brings the current generation to a point where it can be closed
// without leaving a request to the kernel's timers.
func (s *supervisor) handOver() {
	g := s.current
	if g.started.IsZero() {
		return
	}
	for _, sock := range g.sockets {
		sock.park()
	}
	if quiet := g.awaitQuiet(s.aborted.Done()); quiet {
		// One can still slip in before the sockets close. Its timer shall be short.
		s.setTimeout(time.Second)
		g.awaitQuiet(s.aborted.Done())
	}
}
