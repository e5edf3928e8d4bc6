package nbd

// Replies are written by the goroutine that completed them, so that a request costs
// no extra wake-up. That goroutine belongs to the device and must not block. So it
// writes only what the socket takes at once, and passes the rest to a writer
// goroutine, which is started when it is first needed and may wait for the client.
//
// A connection has one sender at a time. Others add to queue. The sender swaps queue
// with taken under the lock, and writes taken without it.

import (
	"bufio"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
)

const (
	maxIovecs = 1024
	// inlineRounds keeps a flushing goroutine from being held by what others go on completing.
	inlineRounds = 4
)

// output is a connection's queue of replies. Whoever sets sending is the
// sender until it clears it, or passes the role to the writer goroutine.
type output struct {
	conn   *conn
	direct bool // replies can be written to the descriptor
	pace   pace

	// Guarded by conn.mu.
	queue   []*Command
	sending bool

	// Owned by the sender.
	taken    []*Command // being sent
	sent     int        // how many of taken are done with
	iovecs   []unix.Iovec
	wait     bool // whether writeFD waits for room
	written  int  // writeFD's results
	err      error
	writeFD  func(fd uintptr) bool
	buffered *bufio.Writer
	kick     chan struct{} // nil until the writer goroutine runs
}

func (o *output) init(c *conn) {
	o.conn = c
	o.direct = c.raw != nil && c.stream == c.sock
	o.writeFD = o.writev
}

// Flush sends what the socket takes at once, and leaves the rest to the writer goroutine.
func (o *output) Flush() {
	c := o.conn
	c.mu.Lock()
	if o.sending || len(o.queue) == 0 {
		c.mu.Unlock()
		return
	}
	o.sending = true
	o.taken, o.queue = o.queue, o.taken
	c.mu.Unlock()

	for round := 0; o.direct && round < inlineRounds; round++ {
		tookAll := o.send(false)
		more := o.advance()
		if !more {
			return
		}
		if !tookAll {
			break
		}
	}
	if o.kick == nil {
		o.kick = make(chan struct{}, 1)
		go o.writer(o.kick)
	}
	o.kick <- struct{}{}
}

func (o *output) writer(kick <-chan struct{}) {
	for range kick {
		for more := true; more; {
			if !o.pace.inTransfer() {
				o.pace.begin()
			}
			if o.direct {
				o.send(true)
			} else {
				o.stream()
			}
			more = o.advance()
		}
	}
}

// stop ends the writer goroutine, once nothing is left to send.
func (o *output) stop() {
	if o.kick != nil {
		close(o.kick)
	}
}

// advance releases the replies that are out. It reports whether there are more,
// and if not gives up the sender's role.
func (o *output) advance() bool {
	c := o.conn
	end := o.sent
	if c.aborted.Load() { // nothing more will be sent
		end = len(o.taken)
	}
	for end < len(o.taken) && o.taken[end].unsent() == 0 {
		end++
	}
	done := o.taken[o.sent:end]
	o.sent = end
	e := c.export
	var cost, shared, own int
	for _, cmd := range done {
		cmd.freePayload()
		cost += cmd.cost
		switch cmd.charged {
		case &e.shared:
			shared += cmd.cost
		case &e.own:
			own += cmd.cost
		}
	}
	e.shared.give(shared)
	e.own.give(own)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.free = append(c.free, done...)
	for i := 0; c.marked > 0 && i < len(done); i++ {
		if done[i].number <= c.mark {
			c.marked--
		}
	}
	c.requests -= len(done)
	c.bytes -= cost
	c.changed()
	if o.sent < len(o.taken) {
		return true
	}
	o.pace.end()
	o.taken, o.queue = o.queue, o.taken[:0]
	o.sent = 0
	o.sending = len(o.taken) > 0
	return o.sending
}

// send makes one writev, and reports whether the socket took all of it.
func (o *output) send(wait bool) bool {
	if o.conn.aborted.Load() {
		return true
	}
	total := 0
	o.iovecs = o.iovecs[:0]
	for _, cmd := range o.taken[o.sent:min(len(o.taken), o.sent+maxIovecs/2)] {
		o.iovecs = nowait.Append(o.iovecs, cmd.head)
		o.iovecs = nowait.Append(o.iovecs, cmd.body)
		total += cmd.unsent()
	}
	if total == 0 {
		return true
	}
	o.wait = wait
	o.written, o.err = 0, nil
	err := o.conn.raw.Write(o.writeFD)
	clear(o.iovecs) // they would keep payloads alive
	if err == nil && !errors.Is(o.err, unix.EAGAIN) {
		err = o.err
	}
	if err != nil {
		o.conn.abort(err)
		return true
	}
	if wait {
		o.pace.moved(o.written)
	}
	for i, n := o.sent, o.written; n > 0; i++ {
		cmd := o.taken[i]
		head := min(n, len(cmd.head))
		body := min(n-head, len(cmd.body))
		cmd.head = cmd.head[head:]
		cmd.body = cmd.body[body:]
		n -= head + body
	}
	return o.written == total
}

func (o *output) writev(fd uintptr) (done bool) {
	o.written, o.err = nowait.WriteVector(fd, o.iovecs)
	return !o.wait || !errors.Is(o.err, unix.EAGAIN)
}

// stream writes the replies taken to a connection that has no descriptor for
// us, gathering small ones into whole TLS records.
func (o *output) stream() {
	if o.conn.aborted.Load() {
		return
	}
	if o.buffered == nil {
		o.buffered = bufio.NewWriterSize(o.conn.stream, 16<<10)
	}
	var err error
	for _, cmd := range o.taken[o.sent:] {
		if err == nil {
			err = errors.Join(o.buffer(cmd.head), o.buffer(cmd.body))
		}
		cmd.head, cmd.body = nil, nil
	}
	if err == nil {
		err = o.buffered.Flush()
	}
	if err != nil {
		o.conn.abort(err)
	}
}

func (o *output) buffer(b []byte) error {
	for len(b) > 0 {
		n, err := o.buffered.Write(b[:min(len(b), paceStep)])
		if err != nil {
			return err
		}
		o.pace.moved(n)
		b = b[n:]
	}
	return nil
}
