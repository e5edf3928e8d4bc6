package mem

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const firstEphemeralPort = 32768

var (
	// ErrKilled ends whatever a killed host does.
	ErrKilled  = errors.New("this host was killed")
	errRefused = errors.New("connection refused")
	// ErrBroken is what [Fate.Break] causes.
	ErrBroken = errors.New("connection reset")
)

// Addr is one end of a connection.
type Addr struct {
	Source string // as dialled; only the fate function looks at it
	Host   string
	Port   int
}

func (a Addr) hostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// Fate is what happens to a dial or a frame on a [Net]. A connection
// stays ordered whatever the delays.
type Fate struct {
	Delay time.Duration
	// Lose makes this, and everything later in its direction of the connection,
	// vanish silently. A dial hangs until its time-out.
	Lose bool
	// Repeat delivers a request again later. Other frames ignore it.
	Repeat bool
	// Break ends the connection with an error at both ends.
	Break bool
}

// Net is a network in memory, for tests and simulators.
type Net struct {
	rt   sched.Runtime
	fate func(from, to Addr) Fate
	heap heap

	mu      sync.Mutex // guards all hosts, listeners and connections
	hosts   map[string]*Host
	packets []*packet // for reuse
	ports   int
}

// NewNet returns an empty network. fate is asked about
// each dial, message, frame and close, one at a time; it must not block, or call
// this package. The server's end is the address as dialled, and the client's
// has its host's name.
func NewNet(rt sched.Runtime, fate func(from, to Addr) Fate) *Net {
	return &Net{rt: sched.OrSystem(rt), fate: fate, hosts: map[string]*Host{}}
}

// Host is one life of a machine on a [Net].
type Host struct {
	net            *Net
	name           string
	killed, silent bool
	listeners      []*listener
	conns          []*conn
}

// Host returns a new incarnation of a host, which from now on gets the dials to
// mem://NAME:PORT.
func (n *Net) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := &Host{net: n, name: name}
	n.hosts[name] = h
	return h
}

// Name returns the name under which the host is dialled.
func (h *Host) Name() string { return h.name }

// Kill makes the host's listeners and connections vanish, and it can never send
// or dial again. If silent, as in a power cut, its peers hear nothing and dials
// to it hang. What it has already sent still arrives.
func (h *Host) Kill(silent bool) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if h.killed {
		return
	}
	h.killed = true
	h.silent = silent
	for _, c := range h.conns {
		if silent {
			c.lost = true
		}
		c.hangUp()
		c.fail(ErrKilled)
	}
	for len(h.listeners) > 0 {
		h.listeners[0].shut()
	}
}

func (n *Net) ephemeralPort() int {
	n.ports++
	return firstEphemeralPort + n.ports%firstEphemeralPort
}

func (h *Host) listenerAt(port int) *listener {
	for _, l := range h.listeners {
		if l.at == port {
			return l
		}
	}
	return nil
}

// Dial returns at once. What becomes of the dial shows in the handshake.
func (h *Host) Dial(to Addr) (transport.Conn, error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.killed {
		return nil, ErrKilled
	}
	from := Addr{Host: h.name, Port: n.ephemeralPort()}
	fate := n.fate(from, to)
	if fate.Break {
		return nil, ErrBroken
	}
	client := n.newConn(from, to)
	server := n.newConn(to, from)
	client.peer = server
	server.peer = client
	client.attachTo(h)
	switch {
	case fate.Lose:
		client.lost = true
	case fate.Delay > 0:
		n.after(fate.Delay, server.reachListener)
	default:
		server.reachListener()
	}
	return client, nil
}

// after calls f with n.mu held.
func (n *Net) after(d time.Duration, f func()) {
	n.rt.AfterFunc(d, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		f()
	})
}

// reachListener brings the server's end of a new connection to its listener.
func (c *conn) reachListener() {
	h := c.net.hosts[c.local.Host]
	if h == nil {
		c.peer.fail(errRefused)
		return
	}
	if h.silent {
		return
	}
	l := h.listenerAt(c.local.Port)
	if l == nil {
		c.peer.fail(errRefused)
		return
	}
	c.attachTo(h)
	l.backlog = append(l.backlog, c)
	l.cond.Broadcast()
}

func without[T comparable](list []T, x T) []T {
	return slices.DeleteFunc(list, func(y T) bool { return y == x })
}
