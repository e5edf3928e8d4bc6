package nbd

import (
	"cmp"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// generation is one full set of a kernel device's sockets. They live and die
// together: the driver repeats a dead socket's requests on the others, where
// they could overtake the originals. A generation is served only when the one
// before it has nothing left at the device.
type generation struct {
	sockets []*socket
	conns   []*conn
	late    *lateResults  // shared with the other generations
	started time.Time     // zero until it is served
	dead    chan struct{} // closed when any socket is down
	done    chan struct{} // closed when its requests are completed, after end
	running sync.WaitGroup

	mu    sync.Mutex
	isCut bool
}

func newGeneration(e *Export, sockets []*socket, late *lateResults) *generation {
	g := &generation{sockets: sockets, late: late, dead: make(chan struct{}), done: make(chan struct{})}
	for _, s := range sockets {
		c := newConn(e, s.conn, s.conn)
		c.kernel = g
		c.in.src = s.reader
		s.parking.inWrite = c.in.pace.inTransfer
		g.conns = append(g.conns, c)
	}
	// The readers cannot do the watching: they may be waiting for memory.
	g.running.Go(func() {
		g.hungUp(-1)
		close(g.dead)
	})
	return g
}

func (g *generation) hungUp(timeout int) bool {
	var fds [maxKernelConns]unix.PollFd
	for i, s := range g.sockets {
		fds[i].Fd = int32(s.ours)
	}
	return anyHungUp(fds[:len(g.sockets)], timeout)
}

func (g *generation) intact() bool { return !g.hungUp(0) }

func (g *generation) start() {
	g.started = time.Now()
	for _, c := range g.conns {
		g.running.Go(func() {
			c.serve()
			g.cut()
		})
	}
}

// cut shuts the sockets down. The fullest go last: a request that is blocked
// there moves to any socket that is still up, and would be lost with it.
func (g *generation) cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isCut {
		return
	}
	g.isCut = true
	type load struct{ fd, bytes int }
	var loads []load
	for _, s := range g.sockets {
		loads = append(loads, load{s.ours, queued(s.theirs, unix.SIOCOUTQ)})
	}
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(a.bytes, b.bytes) })
	for _, l := range loads {
		_ = unix.Shutdown(l.fd, unix.SHUT_RDWR) // cannot fail on an open Unix socket
	}
}

// end stops the generation, and reports whether the driver said that the
// device is being detached. The device may still hold requests until done.
func (g *generation) end() (detached bool) {
	for _, c := range g.conns {
		c.abort(io.EOF)
	}
	g.cut()
	if g.started.IsZero() {
		g.start() // only to look for DISC
	}
	for _, c := range g.conns {
		<-c.readDone
		detached = detached || c.sawDisc
	}
	// A receiver in the driver that is still busy with old answers would go on
	// to read from the socket that replaces its own.
	for deadline := time.Now().Add(time.Second); g.unread() && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
	go func() {
		g.running.Wait()
		closeSockets(g.sockets)
		close(g.done)
	}()
	return detached
}

func (g *generation) unread() bool {
	return slices.ContainsFunc(g.sockets, func(s *socket) bool { return queued(s.theirs, unix.SIOCINQ) > 0 })
}

func newSockets(n int) ([]*socket, error) {
	var sockets []*socket
	for range n {
		s, err := newSocket()
		if err != nil {
			closeSockets(sockets)
			return nil, err
		}
		sockets = append(sockets, s)
	}
	return sockets, nil
}

func closeSockets(sockets []*socket) {
	for _, s := range sockets {
		s.close()
	}
}
