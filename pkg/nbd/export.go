package nbd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ExportConfig describes an export.
type ExportConfig struct {
	// Name is what clients ask for. The empty name also reaches a server's only export.
	Name string
	// NamedOnly leaves the export out of that rule: the empty name does not reach it,
	// and still reaches the only other export.
	NamedOnly bool
	// Size is in bytes, and a multiple of BlockSize.
	Size int64
	// BlockSize is the sector size of /dev/nbdX: a power of two from 512 (the default) to 4096.
	BlockSize int
	// Alignment is the least block size that clients are told and held to: a
	// power of two up to BlockSize (the default). With 1 the device gets any range.
	Alignment int
	ReadOnly  bool
	// OnIdle, if set, is called whenever the last client has gone and its requests
	// have completed. An [Attachment] is a client for as long as it lasts. OnIdle
	// may block, and a new client may arrive while it runs; [Export.Remove] waits for it.
	OnIdle func()
}

func (c ExportConfig) check() error {
	powerOfTwo := func(n int) bool { return n > 0 && n&(n-1) == 0 }
	switch {
	case len(c.Name) > maxName || !utf8.ValidString(c.Name) || strings.ContainsRune(c.Name, 0):
		return fmt.Errorf("the name must be at most %d bytes of UTF-8, without NUL", maxName)
	case !powerOfTwo(c.BlockSize) || c.BlockSize < 512 || c.BlockSize > 4096:
		return fmt.Errorf("the block size is %d; use a power of two from 512 to 4096", c.BlockSize)
	case !powerOfTwo(c.Alignment) || c.Alignment > c.BlockSize:
		return fmt.Errorf("the alignment is %d; use a power of two up to the block size, %d", c.Alignment, c.BlockSize)
	case c.Size <= 0 || c.Size%int64(c.BlockSize) != 0:
		return fmt.Errorf("the size is %d; use a positive multiple of the block size, %d", c.Size, c.BlockSize)
	}
	return nil
}

// client is a connection or an attachment.
type client interface {
	// drain takes no more requests, and ends once those taken are answered.
	drain()
	// abort ends without answering. Neither method blocks.
	abort(cause error)
}

// Export is a device that a server offers under a name.
type Export struct {
	server      *Server
	config      ExportConfig
	size        atomic.Int64
	newCommand  func() *Command
	allocator   Allocator // or nil
	mapper      Mapper    // or nil
	tracker     Tracker   // or nil
	shared, own account   // in the server's budget, and in the one for while it is throttled
	throttled   atomic.Bool

	// Guarded by server.mu.
	clients  map[client]struct{}
	leaving  int // clients that are still in OnIdle
	removed  bool
	reserved *reservation  // or nil
	gone     chan struct{} // closed once removed and without clients

	suspension suspension
}

// AddExport offers dev to the clients of s, which may already be serving.
func AddExport[S any](s *Server, config ExportConfig, dev Device[S]) (*Export, error) {
	config.BlockSize = cmp.Or(config.BlockSize, 512)
	config.Alignment = cmp.Or(config.Alignment, config.BlockSize)
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("export %q: %w", config.Name, err)
	}
	e := &Export{server: s, config: config, clients: map[client]struct{}{}, gone: make(chan struct{})}
	e.size.Store(config.Size)
	e.shared.budget = &s.budget
	e.own.budget = &budget{limit: s.limits.ConnBytes}
	e.allocator, _ = dev.(Allocator)
	e.mapper, _ = dev.(Mapper)
	e.tracker, _ = dev.(Tracker)
	e.newCommand = func() *Command {
		r := new(Request[S])
		r.submit = func(b *sched.Batch) { dev.Submit(r, b) }
		return &r.Command
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, fmt.Errorf("export %q: %w", config.Name, ErrClosed)
	}
	if s.exports[config.Name] != nil {
		return nil, fmt.Errorf("export %q exists already; remove it first or choose another name", config.Name)
	}
	s.exports[config.Name] = e
	return e, nil
}

// Size returns the export's size in bytes.
func (e *Export) Size() int64 { return e.size.Load() }

// Grow raises the size. Clients learn of it when they next connect, and a
// kernel device through [Attachment.Resize].
func (e *Export) Grow(size int64) error {
	e.server.mu.Lock()
	defer e.server.mu.Unlock()
	if size < e.Size() || size%int64(e.config.BlockSize) != 0 {
		return fmt.Errorf("export %q cannot grow from %d to %d bytes; give a larger multiple of %d",
			e.config.Name, e.Size(), size, e.config.BlockSize)
	}
	e.size.Store(size)
	return nil
}

// Remove withdraws the export. It reads no more requests, answers those that
// the device has, and closes the connections; a kernel device is handed over,
// as by [Attachment.Handover]. Once it has returned nil the device is no longer
// used. If ctx ends first it drops the connections and returns an error, and
// the device must still complete what it holds. It can be called again.
func (e *Export) Remove(ctx context.Context) error {
	s := e.server
	s.mu.Lock()
	if !e.removed {
		e.removed = true
		delete(s.exports, e.config.Name)
		s.removing[e] = struct{}{}
		for c := range e.clients {
			c.drain()
		}
		e.finishRemoval()
	}
	s.mu.Unlock()

	tick := time.NewTicker(s.stallCheck())
	defer tick.Stop()
	for !isClosed(e.gone) {
		select {
		case <-e.gone:
		case <-tick.C:
			s.dropStalled(e)
		case <-ctx.Done():
			for _, c := range e.listClients() {
				c.abort(ErrClosed)
			}
			return fmt.Errorf("export %q: dropped its clients with requests unanswered: %w", e.config.Name, ctx.Err())
		}
	}
	return nil
}

// finishRemoval is called with server.mu held.
func (e *Export) finishRemoval() {
	if e.removed && len(e.clients) == 0 && e.leaving == 0 {
		delete(e.server.removing, e)
		close(e.gone)
	}
}

func (e *Export) listClients() []client {
	e.server.mu.Lock()
	defer e.server.mu.Unlock()
	return slices.Collect(maps.Keys(e.clients))
}

var errTooMany = errors.New("too many connections")

// join registers a client, which must later leave.
func (e *Export) join(c client) error {
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.removed || s.closed {
		return fmt.Errorf("export %q: %w", e.config.Name, ErrClosed)
	}
	if e.reserved != nil {
		return e.reserved.refusal
	}
	if c, ok := c.(*conn); ok {
		if len(s.conns) >= s.limits.Connections {
			return fmt.Errorf("%w: the limit is %d; close some and try again", errTooMany, s.limits.Connections)
		}
		s.serial++
		c.serial = s.serial
		s.conns[c] = struct{}{}
	}
	e.clients[c] = struct{}{}
	return nil
}

func (e *Export) leave(c client) {
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, ok := c.(*conn); ok {
		delete(s.conns, c)
	}
	delete(e.clients, c)
	if len(e.clients) == 0 && e.config.OnIdle != nil {
		e.leaving++
		s.mu.Unlock()
		e.config.OnIdle()
		s.mu.Lock()
		e.leaving--
	}
	e.finishRemoval()
}

// flags returns the transmission flags.
func (e *Export) flags(structured bool) uint16 {
	flags := uint16(nbdproto.FlagHasFlags | nbdproto.FlagFlush | nbdproto.FlagFUA | nbdproto.FlagMultiConn)
	if e.config.ReadOnly {
		flags |= nbdproto.FlagReadOnly
	} else {
		flags |= nbdproto.FlagTrim | nbdproto.FlagZeroes | nbdproto.FlagFastZero
	}
	if structured {
		flags |= nbdproto.FlagDF
	}
	return flags
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
