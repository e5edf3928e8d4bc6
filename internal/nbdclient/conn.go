package nbdclient

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// closePatience is how long a server gets to end a connection in order.
const closePatience = 2 * time.Second

// Conn is a connection to one export. Its methods are safe for concurrent use.
type Conn struct {
	export
	sock   net.Conn
	stream net.Conn // the socket, or TLS on it
	in     *bufio.Reader

	stopWatching func() bool
	ended        chan struct{} // closed when the receiver has returned

	sending sync.Mutex

	mu      sync.Mutex
	cookie  uint64
	pending map[uint64]*request
	broken  error

	wrote atomic.Bool
	known atomic.Pointer[[]extent] // the last answer about block status
}

// request belongs to the receiver from when it is pending until done is closed. Only the receiver
// closes that, so nothing reaches a caller's buffer after the call has returned.
type request struct {
	command, flags uint16
	offset         int64
	length         int
	data           []byte // to write, or to read into

	filled  int // bytes of a read that have arrived
	extents []extent
	err     error
	done    chan struct{}
}

// Connect shakes hands on a socket, which it then owns. The connection ends with ctx.
func Connect(ctx context.Context, sock net.Conn, o Options) (*Conn, error) {
	stopWatching := context.AfterFunc(ctx, func() { sock.Close() })
	h := handshake{Options: o, stream: sock}
	if err := h.run(); err != nil {
		stopWatching()
		sock.Close()
		return nil, err
	}
	c := &Conn{
		export: h.export, sock: sock, stream: h.stream, in: bufio.NewReader(h.stream),
		stopWatching: stopWatching, ended: make(chan struct{}), pending: map[uint64]*request{},
	}
	go c.receive()
	return c, nil
}

// Close does not flush. It waits a moment for the server's end, by which that has let go of the export.
func (c *Conn) Close() {
	_ = c.sock.SetDeadline(time.Now().Add(closePatience))
	c.send(&request{command: nbdproto.CmdDisc}, 0)
	<-c.ended
	c.stopWatching()
}

// do sends a request, and waits for its answer.
func (c *Conn) do(r *request) error {
	r.done = make(chan struct{})
	cookie, err := c.enter(r)
	if err != nil {
		return err
	}
	c.send(r, cookie)
	<-r.done
	return r.err
}

func (c *Conn) enter(r *request) (cookie uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken != nil {
		return 0, c.broken
	}
	c.cookie++
	c.pending[c.cookie] = r
	return c.cookie, nil
}

// send leaves it to the receiver to report a broken socket.
func (c *Conn) send(r *request, cookie uint64) {
	header := requestHeader{nbdproto.MagicRequest, r.flags, r.command, cookie, uint64(r.offset), uint32(r.length)}
	encoded, _ := binary.Append(nil, be, header) // It fails only for a type of no fixed size.
	message := net.Buffers{encoded}
	if r.command == nbdproto.CmdWrite {
		message = append(message, r.data)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, err := message.WriteTo(c.stream); err != nil {
		c.sock.Close()
	}
}

// receive takes replies until the connection ends, and then fails the requests that are left.
func (c *Conn) receive() {
	defer close(c.ended)
	var err error
	for err == nil {
		err = c.takeReply()
	}
	c.sock.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = fmt.Errorf("the NBD connection is lost: %w", err)
	for _, r := range c.pending {
		r.err = c.broken
		close(r.done)
	}
	clear(c.pending)
}

func (c *Conn) find(cookie uint64) (*request, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.pending[cookie]
	if r == nil {
		return nil, violation("it answers a request that was not made")
	}
	return r, nil
}

// finish hands a request back to its caller, unless the server calls it done and has left out a part.
func (c *Conn) finish(r *request, cookie uint64) error {
	lacksData := r.command == nbdproto.CmdRead && r.filled != r.length
	lacksExtents := r.command == nbdproto.CmdStatus && len(r.extents) == 0
	if r.err == nil && (lacksData || lacksExtents) {
		return violation("an answer is incomplete")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, cookie)
	close(r.done)
	return nil
}
