package nbd

// A connection is suspended between two requests. It stops reading at once, and answers
// the requests that the device has. What it has read beyond those goes into its state: the
// rest of its read buffer, and the request that it was in the middle of. The next server
// reads those bytes before it reads the socket. So nothing waits for a client to finish
// a request, and each request is carried out by exactly one of the two servers.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
)

// Suspended is a connection that no server is serving. Its client sees only a pause.
// Both fields can be passed to another process, also to one of a later release.
type Suspended struct {
	// Socket is closed by its owner, which ends the connection unless it was resumed.
	Socket *os.File
	// State holds what the client has negotiated, and the bytes that were read but not acted on.
	State []byte
}

// suspension collects an export's connections as they stop. It is guarded by server.mu.
type suspension struct {
	open      bool
	collected []collected
}

type collected struct {
	Suspended
	serial uint64
}

// Suspend is like [Export.Remove], but returns the connections, oldest first, instead
// of closing them. It does close those that use TLS, and those whose clients do not take
// their answers. If ctx ends first, it returns an error and the connections that were ready.
//
// The device has not been flushed. The caller must make sure that the device on which a
// connection is resumed has every write that this one has completed, and no other.
func (e *Export) Suspend(ctx context.Context) ([]Suspended, error) {
	s := e.server
	s.mu.Lock()
	e.suspension.open = true
	s.mu.Unlock()

	err := e.Remove(ctx)

	s.mu.Lock()
	all := e.suspension.collected
	e.suspension = suspension{}
	s.mu.Unlock()
	slices.SortFunc(all, func(a, b collected) int { return cmp.Compare(a.serial, b.serial) })
	var conns []Suspended
	for _, c := range all {
		conns = append(conns, c.Suspended)
	}
	return conns, err
}

// offerToSuspension is called when all of a connection's answers have left. It reports
// whether the connection lives on, in a duplicate of its socket.
func (c *conn) offerToSuspension() (taken bool) {
	e := c.export
	e.server.mu.Lock()
	defer e.server.mu.Unlock()
	if !e.suspension.open || c.kernel != nil {
		return false
	}
	socket, err := c.duplicateSocket()
	if err != nil {
		e.server.log.Warn().Str("peer", peerName(c.sock)).Str("export", e.config.Name).Err(err).Msg("closed an NBD connection")
		return false
	}
	state := connState{promises: e.promises(), structured: c.structured, unread: c.in.unread()}
	for _, meta := range c.contexts {
		state.contexts = append(state.contexts, meta.name)
	}
	e.suspension.collected = append(e.suspension.collected, collected{Suspended{socket, state.encode()}, c.serial})
	return true
}

func (c *conn) duplicateSocket() (*os.File, error) {
	if c.stream != c.sock {
		return nil, errors.New("a TLS connection cannot be passed on; its client must connect again")
	}
	sock, ok := c.sock.(interface{ File() (*os.File, error) })
	if !ok {
		return nil, errors.New("it has no descriptor to pass on")
	}
	return sock.File()
}

// putBack returns a request to the input, with the part of its payload that has been read.
func (c *conn) putBack(h header, payload []byte) {
	if c.kernel == nil && c.stopping.Load() && !c.aborted.Load() {
		c.in.prepend(h.append(nil), payload)
	}
}

// refusedRest stands for a refused write of whose payload only left bytes are still to come.
// Any server refuses it with the same error, although the shorter write might be valid.
func (h header) refusedRest(refusal errno, left int64) header {
	h.length = uint32(left)
	if refusal == errNoSpace {
		h.offset = math.MaxUint64
	} else {
		h.flags = math.MaxUint16
	}
	return h
}

// Resume serves a connection that [Export.Suspend] has returned, on a duplicate of its socket.
// It refuses the connection unless the export has the same name, size, block sizes and
// access as that one, and has the metadata contexts that the client has selected.
// Resume an export's connections in their order, and before new clients can connect.
func (e *Export) Resume(s Suspended) error {
	if err := e.resume(s); err != nil {
		return fmt.Errorf("export %q: cannot resume a connection: %w", e.config.Name, err)
	}
	return nil
}

func (e *Export) resume(s Suspended) error {
	state, err := parseConnState(s.State)
	if err != nil {
		return err
	}
	if now := e.promises(); now != state.promises {
		return fmt.Errorf("its client knows %v, and this is %v", state.promises, now)
	}
	contexts, err := e.contextsNamed(state.contexts)
	if err != nil {
		return err
	}
	sock, err := net.FileConn(s.Socket)
	if err != nil {
		return err
	}
	c := newConn(e, sock, sock)
	c.structured = state.structured
	c.contexts = contexts
	c.in.prepend(state.unread, nil)
	if err := c.rejoin(); err != nil {
		c.cancel(nil)
		sock.Close()
		return err
	}
	go func() {
		c.serve()
		e.leave(c)
	}()
	return nil
}

func (c *conn) rejoin() error {
	// A client that gave up during the pause repeats its requests elsewhere, and then writes newer data.
	if c.doneSending() {
		return errors.New("its client has left")
	}
	return c.export.join(c)
}

func (e *Export) contextsNamed(names []string) ([]metaContext, error) {
	offered := e.contexts()
	var contexts []metaContext
	for _, name := range names {
		i := slices.IndexFunc(offered, func(c metaContext) bool { return c.name == name })
		if i < 0 {
			return nil, fmt.Errorf("the metadata context %.80q is gone", name)
		}
		contexts = append(contexts, offered[i])
	}
	return contexts, nil
}
