package rtrs

import (
	"errors"
	"fmt"
	"slices"
)

var (
	errDisconnected = errors.New("disconnected on request; reconnect the path to use it again")
	errRedial       = errors.New("reconnecting on request")
	errRemoved      = errors.New("the path was removed")
)

// Paths returns the addresses of the paths, oldest first.
func (s *Session) Paths() []Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addrs()
}

// AddPath returns at once, and the path connects in the background.
func (s *Session) AddPath(a Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.newPath(a)
	if err != nil {
		return err
	}
	s.spawn(p.maintain)
	return nil
}

// RemovePath moves the path's requests to the others, and forgets it.
// A session's only path cannot be removed.
func (s *Session) RemovePath(a Addr) error {
	return s.withPath(a, func(p *path) error {
		if len(s.paths) == 1 {
			return fmt.Errorf("%s is the only path; add another first", a)
		}
		p.removed = true
		p.drop(errRemoved)
		s.paths = without(s.paths, p)
		s.pathsChanged()
		return nil
	})
}

// DisconnectPath takes a path down until [Session.ReconnectPath].
func (s *Session) DisconnectPath(a Addr) error {
	return s.withPath(a, func(p *path) error {
		p.disconnected = true
		p.drop(errDisconnected)
		return nil
	})
}

// ReconnectPath has a path dial now, with a fresh count of attempts. A path
// that is up is dropped first, unless that would end the session.
func (s *Session) ReconnectPath(a Addr) error {
	return s.withPath(a, func(p *path) error {
		if s.isOnlyPathUp(p) {
			return nil
		}
		if p.up() || p.disconnected {
			p.drop(errRedial)
		}
		p.disconnected = false
		p.retry.failedInRow = 0
		p.retry.skipBackoff = true
		s.mu.Broadcast()
		return nil
	})
}

// Retry has the paths that wait in back-off try again now.
func (s *Session) Retry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.paths {
		if !p.up() {
			p.retry.skipBackoff = true
		}
	}
	s.mu.Broadcast()
}

func (s *Session) withPath(a Addr, f func(*path) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	i := slices.Index(s.addrs(), a)
	if i < 0 {
		return fmt.Errorf("there is no path %s; the paths are %s", a, FormatPaths(s.addrs()))
	}
	return f(s.paths[i])
}

// The methods below need s.mu.

func (s *Session) isOnlyPathUp(p *path) bool {
	anotherUp := slices.ContainsFunc(s.paths, func(other *path) bool { return other != p && other.up() })
	return p.up() && !anotherUp
}

func (s *Session) addrs() []Addr {
	addrs := make([]Addr, len(s.paths))
	for i, p := range s.paths {
		addrs[i] = p.addr
	}
	return addrs
}

func (s *Session) newPath(a Addr) (*path, error) {
	if err := a.dialable(); err != nil {
		return nil, err
	}
	switch {
	case s.closed:
		return nil, ErrClosed
	case a.Scheme == SchemeMem && s.ep.cfg.Mem == nil:
		return nil, fmt.Errorf("path %s: %w", a, errNoMemNet)
	case slices.Contains(s.addrs(), a):
		return nil, fmt.Errorf("path %s exists already", a)
	case len(s.paths) == maxPaths:
		return nil, fmt.Errorf("path %s: a session can have at most %d paths; remove one first", a, maxPaths)
	}
	s.lastPathID++
	p := &path{s: s, id: s.lastPathID, addr: a}
	s.paths = append(s.paths, p)
	return p, nil
}
