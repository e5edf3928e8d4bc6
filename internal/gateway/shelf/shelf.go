// Package shelf holds a gateway's NBD sockets while nobody serves them: from the stop of one
// gateway until the next has taken them. It knows nothing of how they get to the next
// process, or of when a connection may be resumed.
package shelf

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Shelf is safe for concurrent use. What nobody takes from it is passed on again.
// A nil Shelf is empty, and keeps nothing.
type Shelf struct {
	keeping atomic.Bool

	mu        sync.Mutex
	listeners []listener
	pools     []Pool
	notes     Notes
}

type listener struct {
	net.Listener
	addr listen.Addr // as it was asked for, which may be with the port 0
}

// Pool is the connections of one pool and its snapshots. Every write that they were answered is durable.
type Pool struct {
	Name string
	ID   rmr.ID
	// Gateways holds the number of the gateway that suspended the connections, and then
	// those of its direct successors that stopped before they resumed them.
	Gateways []uint64
	// Migratable says that the clients expect other gateways to hold the pool at times.
	Migratable bool
	// Timeline is the one that those clients know. See [rmr.Succession].
	Timeline uint64
	Conns    []Conn
}

// Conn is a connection to a pool, or to the snapshot of that name and time.
type Conn struct {
	nbd.Suspended
	Snapshot string
	Created  time.Time
}

// Close ends the connections that were not resumed.
func (p Pool) Close() {
	for _, c := range p.Conns {
		c.Socket.Close()
	}
}

// Keep says that the gateway is about to stop, and may have a successor.
func (s *Shelf) Keep() { s.keeping.Store(true) }

// Keeping reports whether sockets are to be put on the shelf instead of being closed.
func (s *Shelf) Keeping() bool { return s != nil && s.keeping.Load() }

// PutListener ends any Accept on l, and keeps its socket.
func (s *Shelf) PutListener(addr listen.Addr, l net.Listener) error {
	suspended, err := listen.Suspend(l)
	if err != nil {
		return err
	}
	return s.adopt(addr, suspended)
}

func (s *Shelf) adopt(addr listen.Addr, suspended listen.Suspended) error {
	defer suspended.Socket.Close()
	l, err := suspended.Resume()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener{l, addr})
	return nil
}

// HasListener reports whether TakeListener would return one.
func (s *Shelf) HasListener(addr listen.Addr) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.indexOf(addr) >= 0
}

// Listening returns the listeners' addresses, with the ports that they got.
func (s *Shelf) Listening() (addrs []listen.Addr) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.listeners {
		addrs = append(addrs, listen.Addr{Network: l.Addr().Network(), Address: l.Addr().String()})
	}
	return addrs
}

// TakeListener returns nil if there is none for the address.
func (s *Shelf) TakeListener(addr listen.Addr) net.Listener {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.indexOf(addr)
	if i < 0 {
		return nil
	}
	l := s.listeners[i]
	s.listeners = slices.Delete(s.listeners, i, i+1)
	return l.Listener
}

func (s *Shelf) indexOf(addr listen.Addr) int {
	return slices.IndexFunc(s.listeners, func(l listener) bool { return l.addr == addr })
}

// PutPool keeps a pool's connections.
func (s *Shelf) PutPool(p Pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pools = append(s.pools, p)
}

// PeekPool is like TakePool, but the connections remain the shelf's.
func (s *Shelf) PeekPool(name string) Pool {
	if s == nil {
		return Pool{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		if p.Name == name {
			return p
		}
	}
	return Pool{}
}

// TakePool returns a pool's connections, of which there may be none.
func (s *Shelf) TakePool(name string) Pool {
	if s == nil {
		return Pool{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.pools, func(p Pool) bool { return p.Name == name })
	if i < 0 {
		return Pool{}
	}
	p := s.pools[i]
	s.pools = slices.Delete(s.pools, i, i+1)
	return p
}

// CloseAllBut closes everything but the connections of these pools and the listeners of
// these addresses. It returns the names of the pools whose connections it has closed.
func (s *Shelf) CloseAllBut(pools []string, addrs []listen.Addr) (closed []string) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var keptListeners []listener
	for _, l := range s.listeners {
		if slices.Contains(addrs, l.addr) {
			keptListeners = append(keptListeners, l)
			continue
		}
		l.Close()
	}
	var keptPools []Pool
	for _, p := range s.pools {
		if slices.Contains(pools, p.Name) {
			keptPools = append(keptPools, p)
			continue
		}
		p.Close()
		closed = append(closed, p.Name)
	}
	s.listeners = keptListeners
	s.pools = keptPools
	return closed
}

// Close closes all that is on the shelf.
func (s *Shelf) Close() { s.CloseAllBut(nil, nil) }

// Count returns the number of listeners and of connections.
func (s *Shelf) Count() (listeners, conns int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		conns += len(p.Conns)
	}
	return len(s.listeners), conns
}
