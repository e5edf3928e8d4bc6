package nbd

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var (
	errStalled  = errors.New("it stopped moving data while others waited")
	errBadMagic = errors.New("it sent something that is not an NBD request")
)

// conn is a connection in the transmission phase. The goroutine in serve owns
// it, and returns only when the device has completed all of its requests.
type conn struct {
	export     *Export
	sock       net.Conn
	stream     net.Conn        // sock, or TLS over it
	raw        syscall.RawConn // sock's descriptor, or nil
	kernel     *generation     // set if the peer is our own /dev/nbdX
	serial     uint64          // in order of arrival
	structured bool
	contexts   []metaContext // that the client has selected

	// Owned by the goroutine in serve.
	in       input
	batch    sched.Batch
	timer    *time.Timer // while it waits for memory
	fencedAt uint64      // in.reads when changes were last cleared to go
	sawDisc  bool        // others may read it after readDone

	ctx       context.Context // ends on abort
	cancel    context.CancelCauseFunc
	stopping  atomic.Bool   // submit nothing more
	aborted   atomic.Bool   // and answer nothing more
	wake      chan struct{} // tells the goroutine in serve to look again
	readDone  chan struct{}
	completed chan struct{} // closed when the device has no request and will get none

	mu       sync.Mutex
	waiting  bool // the goroutine in serve wants a wake-up
	free     []*Command
	requests int // admitted and not yet released
	bytes    int // their cost
	held     int // those of them that are not yet completed
	admitted uint64
	mark     uint64 // a past value of admitted
	marked   int    // the requests up to mark that are not yet released
	out      output
}

func newConn(e *Export, sock, stream net.Conn) *conn {
	c := &conn{
		export: e, sock: sock, stream: stream,
		wake: make(chan struct{}, 1), readDone: make(chan struct{}), completed: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.in.src = stream
	c.in.batch = &c.batch
	if s, ok := sock.(syscall.Conn); ok {
		c.raw, _ = s.SyscallConn() // without it, the writer goroutine sends everything
	}
	if s, ok := sock.(*net.UnixConn); ok {
		_ = s.SetWriteBuffer(socketBuffer) // only speed depends on it
	}
	c.out.init(c)
	if c.out.direct {
		c.in.src = newReader(c.raw, nowait.Read)
	}
	return c
}

// socketBuffer lets a large reply go in one call. Unix sockets do not tune themselves.
const socketBuffer = 1 << 20

func (c *conn) serve() {
	err := c.receive()
	c.batch.Flush()
	// A client that has only closed its sending side still gets its answers.
	if err != nil && !c.stopping.Load() && !errors.Is(err, io.EOF) {
		c.abort(err)
	}
	// Only a connection that we have interrupted can go on elsewhere.
	interrupted := !c.sawDisc && (err == nil || errors.Is(err, os.ErrDeadlineExceeded))
	close(c.readDone)
	c.await(func() bool { return c.held == 0 })
	close(c.completed)
	c.await(func() bool { return c.requests == 0 && !c.out.sending })
	c.out.stop()

	cause := context.Cause(c.ctx)
	suspended := false
	if cause == nil && interrupted {
		suspended = c.offerToSuspension()
	}
	switch {
	case cause != nil:
		c.reportAbort(cause)
	case !suspended:
		c.linger()
	}
	c.cancel(nil)
	c.sock.Close()
}

// reportAbort logs a client that was dropped for something that it did. The supervisor speaks for a kernel device.
func (c *conn) reportAbort(cause error) {
	ourChoice := errors.Is(cause, ErrDisconnect) || errors.Is(cause, ErrClosed)
	if c.kernel != nil || ourChoice || peerLeft(cause) {
		return
	}
	c.export.server.peerLog.Warn().Str("peer", peerName(c.sock)).Str("export", c.export.config.Name).
		Err(cause).Msg("dropped an NBD client")
}

// linger keeps the last replies from being lost to the reset that TCP sends
// when a socket is closed with requests unread.
func (c *conn) linger() {
	timer := time.AfterFunc(time.Second, func() { c.sock.Close() })
	defer timer.Stop()
	if secure, ok := c.stream.(*tls.Conn); ok {
		_ = secure.CloseWrite() // the peer may have gone
	}
	tcp, ok := c.sock.(*net.TCPConn)
	if !ok {
		return
	}
	if err := tcp.CloseWrite(); err != nil {
		return
	}
	if c.sawDisc { // no request follows that
		return
	}
	if err := tcp.SetReadDeadline(time.Time{}); err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, tcp)
}

// await blocks until done, which is called with c.mu held, returns true.
func (c *conn) await(done func() bool) {
	c.mu.Lock()
	for !done() {
		c.waiting = true
		c.mu.Unlock()
		<-c.wake
		c.mu.Lock()
	}
	c.waiting = false
	c.mu.Unlock()
}

// changed is called with c.mu held.
func (c *conn) changed() {
	if c.waiting {
		c.signal()
	}
}

func (c *conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) drain() {
	c.stopping.Store(true)
	_ = c.sock.SetReadDeadline(time.Unix(1, 0)) // fails only if closed already
	c.signal()
}

func (c *conn) abort(cause error) {
	c.cancel(cause)
	already := c.aborted.Swap(true)
	if already {
		return
	}
	c.stopping.Store(true)
	c.signal()
	if c.kernel != nil {
		c.kernel.cut()
	} else {
		go c.sock.Close() // Close waits for calls in progress
	}
}

// abortIfLost follows a wait. Meanwhile the peer may have given the connection
// up, repeated its unread requests on another, and written newer data.
func (c *conn) abortIfLost() {
	if c.kernel == nil && c.poll(unix.POLLHUP) { // a generation watches its own
		c.abort(io.EOF)
	}
}

// doneSending reports whether the peer has closed at least its sending side,
// which on TCP is all that a full close shows.
func (c *conn) doneSending() bool { return c.poll(unix.POLLRDHUP) }

func (c *conn) poll(events int16) (hup bool) {
	if c.raw != nil {
		_ = c.raw.Control(func(fd uintptr) { // fails only if we have closed it
			hup = anyHungUp([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		})
	}
	return hup
}

// anyHungUp waits up to timeout milliseconds, or for ever if that is negative.
// If it cannot tell, it says yes.
func anyHungUp(fds []unix.PollFd, timeout int) bool {
	for {
		if n, err := unix.Poll(fds, timeout); !errors.Is(err, unix.EINTR) {
			return n > 0 || err != nil
		}
	}
}
