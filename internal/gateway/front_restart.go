package gateway

import (
	"fmt"
	"net"
	"slices"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
)

// letGo shelves or closes the listeners, with f.mu held.
func (f *front) letGo() {
	if !f.shelf.Keeping() {
		for _, l := range f.open {
			l.Close()
		}
		f.closeInherited()
		return
	}
	for i, l := range f.open {
		if err := f.shelf.PutListener(f.addrs[i], l); err != nil {
			f.log.Warn().Err(err).Stringer("address", f.addrs[i]).Msg("new clients are refused until the restart is over")
		}
	}
}

// closeInherited closes the listeners that were inherited and never used.
func (f *front) closeInherited() {
	for _, a := range f.addrs {
		if l := f.shelf.TakeListener(a); l != nil {
			l.Close()
		}
	}
}

// wouldAccept says why the client of a suspended connection could not connect anew.
func (f *front) wouldAccept(c shelf.Conn) error {
	conn, err := net.FileConn(c.Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	local := conn.LocalAddr()
	if !slices.ContainsFunc(f.addrs, func(a listen.Addr) bool { return a.Covers(local) }) {
		return fmt.Errorf("the pool is no longer served at %s", local)
	}
	if f.requiresTLS(local) {
		return fmt.Errorf("%s now requires TLS", local)
	}
	return nil
}
