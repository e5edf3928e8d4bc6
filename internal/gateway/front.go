package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// portPatience is how long a displaced gateway gets to give up its TCP port.
const portPatience = 10 * time.Second

// front is an NBD server and its sockets, shared by the pools that listen on
// the same addresses. The sockets exist only once one of those pools serves, so
// whoever finds one can use it.
type front struct {
	server   *nbd.Server
	log      zerolog.Logger
	tls      *tls.Config
	addrs    []listen.Addr
	shelf    *shelf.Shelf // or nil
	holdings Holdings     // the predecessor's, in a rehearsal

	opening sync.Mutex
	mu      sync.Mutex
	users   int
	open    []net.Listener
}

func newFront(c Config, addrs []listen.Addr) (*front, error) {
	f := &front{server: nbd.NewServer(nbd.Config{Log: c.Log}), log: c.Log, tls: c.TLS, shelf: c.Shelf, holdings: c.holdings}
	for _, a := range addrs {
		resolved, err := a.Resolve()
		if err != nil {
			return nil, err
		}
		if !resolved.Local() && c.TLS == nil && !c.Insecure {
			return nil, fmt.Errorf("NBD address %s is beyond loopback: %w", a, ErrExposed)
		}
		if !slices.Contains(f.addrs, resolved) {
			f.addrs = append(f.addrs, resolved)
		}
	}
	return f, nil
}

// check finds a bad address before a pool is waited for or taken over. One that
// a rival gateway may be using is left for the members to settle.
func (f *front) check(rival bool) error {
	f.opening.Lock()
	defer f.opening.Unlock()
	for _, a := range f.addrs[len(f.bound()):] {
		if f.shelf.HasListener(a) {
			continue
		}
		err := f.holdings.checkAddr(a)
		if rival && errors.Is(err, listen.ErrInUse) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listen opens the sockets, unless they are open. With displace they may still
// be held by a gateway that has lost the pool.
func (f *front) listen(ctx context.Context, displace bool, group listen.Group) error {
	f.opening.Lock()
	defer f.opening.Unlock()
	for _, a := range f.addrs[len(f.bound()):] {
		l, err := f.openSocket(ctx, a, displace)
		if err != nil {
			return err
		}
		if err := f.admit(group, a); err != nil {
			l.Close()
			return err
		}
		f.mu.Lock()
		f.open = append(f.open, l)
		f.mu.Unlock()
		go f.accept(l)
	}
	return nil
}

func (f *front) openSocket(ctx context.Context, a listen.Addr, displace bool) (net.Listener, error) {
	if l := f.shelf.TakeListener(a); l != nil {
		return l, nil
	}
	if !displace {
		return a.Listen(false)
	}
	ctx, cancel := context.WithTimeout(ctx, portPatience)
	defer cancel()
	for {
		l, err := a.Listen(true)
		if !errors.Is(err, listen.ErrInUse) {
			return l, err
		}
		if ctx.Err() != nil {
			return nil, err
		}
		pause(ctx)
	}
}

func (f *front) accept(l net.Listener) {
	var err error
	if f.requiresTLS(l.Addr()) {
		err = f.server.ServeTLS(l, f.tls)
	} else {
		err = f.server.Serve(l)
	}
	if err != nil && !errors.Is(err, net.ErrClosed) {
		f.log.Error().Err(err).Msg("no new NBD client can connect; restart the gateway")
	}
}

func (f *front) requiresTLS(local net.Addr) bool { return f.tls != nil && local.Network() == "tcp" }

// bound returns the open sockets' addresses, with the ports that they got.
func (f *front) bound() []listen.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	addrs := make([]listen.Addr, len(f.open))
	for i, l := range f.open {
		addrs[i] = listen.Addr{Network: l.Addr().Network(), Address: l.Addr().String()}
	}
	return addrs
}

// enter keeps the sockets open for one more pool.
func (f *front) enter() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users++
}

// leave lets go of the sockets when the last pool stops.
func (f *front) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users > 0 {
		return
	}
	f.letGo()
	f.open = nil
}

// shutDown follows the end of the front's last pool, when only handshakes are left.
func (f *front) shutDown() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = f.server.Shutdown(ctx)
}
