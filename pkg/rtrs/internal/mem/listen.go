package mem

import (
	"errors"
	"fmt"
	"net"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

type listener struct {
	host    *Host
	at      int
	cond    sched.Cond
	backlog []*conn
	closed  bool
}

// Listen takes port 0 too.
func (h *Host) Listen(a Addr) (transport.Listener, error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if a.Port == 0 {
		a.Port = n.ephemeralPort()
	}
	switch {
	case h.killed:
		return nil, ErrKilled
	case a.Host != h.name:
		return nil, fmt.Errorf("this host is called %s", h.name)
	case h.listenerAt(a.Port) != nil:
		return nil, errors.New("the port is in use")
	}
	l := &listener{host: h, at: a.Port, cond: n.rt.NewCond(&n.mu)}
	h.listeners = append(h.listeners, l)
	return l, nil
}

func (l *listener) Port() int { return l.at }

func (l *listener) Accept() (transport.Conn, error) {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	for len(l.backlog) == 0 {
		if l.closed {
			return nil, net.ErrClosed
		}
		l.cond.Wait()
	}
	c := l.backlog[0]
	l.backlog = without(l.backlog, c)
	return c, nil
}

func (l *listener) Close() {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	l.shut()
}

func (l *listener) shut() {
	for _, c := range l.backlog {
		c.dispose()
	}
	l.closed = true
	l.backlog = nil
	l.host.listeners = without(l.host.listeners, l)
	l.cond.Broadcast()
}
