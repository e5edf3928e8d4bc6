package disk

import (
	"sync"

	"golang.org/x/sys/unix"
)

const maxDurable = 64

// descriptors lends out descriptors for durable writes, and opens them on demand.
type descriptors struct {
	open func() (fd int, err error)

	mu    sync.Mutex
	freed sync.Cond
	idle  []int
	count int
}

func (s *descriptors) init(open func() (int, error)) {
	s.open = open
	s.freed.L = &s.mu
}

func (s *descriptors) add(fd int) {
	s.idle = append(s.idle, fd)
	s.count++
}

func (s *descriptors) get() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 && s.count < maxDurable {
		if fd, err := s.open(); err == nil {
			s.add(fd)
		}
	}
	for len(s.idle) == 0 {
		s.freed.Wait()
	}
	fd := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return fd
}

func (s *descriptors) put(fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, fd)
	s.freed.Signal()
}

// renew replaces the idle descriptors, each of which would repeat an old error once.
func (s *descriptors) renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, old := range s.idle {
		if fd, err := s.open(); err == nil {
			_ = unix.Close(old)
			s.idle[i] = fd
		}
	}
}

func (s *descriptors) close() {
	for _, fd := range s.idle {
		_ = unix.Close(fd) // all that it wrote is durable or has been reported
	}
}
