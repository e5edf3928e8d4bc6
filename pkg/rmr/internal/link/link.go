// Package link shares transport sessions to storage nodes, makes blocking calls
// over them, and tells a slow node from a stuck one. It knows the form of a
// message, but not its meaning.
package link

import (
	"slices"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Dialer keeps one session for each address. Set its fields before the first use.
type Dialer struct {
	Endpoint *rtrs.Endpoint
	Runtime  sched.Runtime
	Session  rtrs.SessionConfig // without paths
	// Linger is how long a session stays open after its last use.
	Linger time.Duration
	// OnWake, if set, hears that a link's node wants to be asked for work. It must not block.
	OnWake func(*Link)

	mu     sync.Mutex
	links  []*Link
	closed bool
}

// Link is a shared session.
type Link struct {
	*rtrs.Session
	dialer *Dialer

	// The dialer's mutex guards these.
	addr    string
	users   int
	idle    sched.Timer
	waiters []*sched.Monitor
}

// Get returns the link to addr, which is in the form of rtrs.FormatPaths. It does not block.
func (d *Dialer) Get(addr string) (*Link, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, rtrs.ErrClosed
	}
	for _, l := range d.links {
		if l.addr == addr {
			l.users++
			return l, nil
		}
	}
	paths, err := rtrs.ParsePaths(addr)
	if err != nil {
		return nil, err
	}
	l := &Link{dialer: d, addr: addr, users: 1}
	cfg := d.Session
	cfg.Paths = paths
	cfg.MaxData = wire.MaxData
	cfg.OnChange = l.changed
	if d.OnWake != nil {
		cfg.OnWake = func() { d.OnWake(l) }
	}
	l.Session, err = d.Endpoint.Dial(cfg)
	if err != nil {
		return nil, err
	}
	d.links = append(d.links, l)
	return l, nil
}

// Keep makes the caller a further user of the link, unless that has been closed. Put must follow.
func (l *Link) Keep() (open bool) {
	d := l.dialer
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.links, l) {
		return false
	}
	l.users++
	return true
}

// Put gives a link back. Unless the dialer lingers, it may block.
func (l *Link) Put() {
	d := l.dialer
	d.mu.Lock()
	l.users--
	switch {
	case l.users > 0 || d.closed || d.Linger == 0:
	case l.idle == nil:
		l.idle = d.Runtime.AfterFunc(d.Linger, func() { d.Runtime.Go(l.closeIfUnused) })
	default:
		l.idle.Reset(d.Linger)
	}
	d.mu.Unlock()
	if d.Linger == 0 {
		l.closeIfUnused()
	}
}

func (l *Link) closeIfUnused() {
	d := l.dialer
	d.mu.Lock()
	i := slices.Index(d.links, l)
	if l.users > 0 || i < 0 {
		d.mu.Unlock()
		return
	}
	d.links = slices.Delete(d.links, i, i+1)
	d.mu.Unlock()
	l.Close()
}

// Addr returns the link's paths.
func (l *Link) Addr() string {
	l.dialer.mu.Lock()
	defer l.dialer.mu.Unlock()
	return l.addr
}

// Renamed must follow a change of the session's paths.
func (l *Link) Renamed() {
	addr := rtrs.FormatPaths(l.Paths())
	l.dialer.mu.Lock()
	defer l.dialer.mu.Unlock()
	l.addr = addr
}

func (l *Link) changed(bool, error) {
	l.dialer.mu.Lock()
	waiters := slices.Clone(l.waiters)
	l.dialer.mu.Unlock()
	for _, mon := range waiters {
		mon.Lock()
		mon.Broadcast()
		mon.Unlock()
	}
}

// watch has mon woken when the session goes up or down, until stop is called.
func (l *Link) watch(mon *sched.Monitor) (stop func()) {
	mu := &l.dialer.mu
	mu.Lock()
	defer mu.Unlock()
	l.waiters = append(l.waiters, mon)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		i := slices.Index(l.waiters, mon)
		l.waiters = slices.Delete(l.waiters, i, i+1)
	}
}

// Links returns the links that are open.
func (d *Dialer) Links() []*Link {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.links)
}

// Close closes every link.
func (d *Dialer) Close() {
	d.mu.Lock()
	links := d.links
	d.links = nil
	d.closed = true
	for _, l := range links {
		if l.idle != nil {
			l.idle.Stop()
		}
	}
	d.mu.Unlock()
	for _, l := range links {
		l.Close()
	}
}

// Configure changes the settings of the sessions that are dialled from now on.
func (d *Dialer) Configure(change func(*rtrs.SessionConfig)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.Session)
}
