package control

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

// tunnelEnd turns what is written to a connection into segments, and the other end's
// segments into what is read from it. The caller and the daemon each have one.
// Its methods are called by one goroutine at a time.
type tunnelEnd struct {
	ticket [ticketLength]byte

	received uint64
	arrivals chan []byte // closed after the other end's last byte
	complete bool        // it has been closed

	mu        sync.Mutex
	unsent    bytes.Buffer // what the other end has not confirmed
	confirmed uint64
	exhausted bool          // nothing more will be written
	written   chan struct{} // has a token after unsent has grown, or exhausted was set
	shrunk    chan struct{} // has a token after unsent has shrunk
}

// newTunnelEnd returns an end and its connection. Both last until ctx ends.
func newTunnelEnd(ctx context.Context, ticket string) (*tunnelEnd, net.Conn) {
	e := &tunnelEnd{arrivals: make(chan []byte, tunnelBuffer), written: make(chan struct{}, 1), shrunk: make(chan struct{}, 1)}
	copy(e.ticket[:], ticket)
	inner, outer := net.Pipe()
	context.AfterFunc(ctx, func() { inner.Close() })
	go e.collect(ctx, inner)
	go e.deliver(ctx, inner)
	return e, outer
}

// collect reads from the connection whenever there is room.
func (e *tunnelEnd) collect(ctx context.Context, conn net.Conn) {
	buf := make([]byte, maxSegmentData)
	for {
		n, err := conn.Read(buf)
		e.mu.Lock()
		e.unsent.Write(buf[:n])
		e.exhausted = err != nil
		e.mu.Unlock()
		wake(e.written)
		if err != nil {
			return
		}
		for e.backlog() >= tunnelBuffer*maxSegmentData {
			select {
			case <-e.shrunk:
			case <-ctx.Done():
				return
			}
		}
	}
}

// deliver writes what has arrived to the connection, and closes that after the last byte.
func (e *tunnelEnd) deliver(ctx context.Context, conn net.Conn) {
	for {
		select {
		case data, more := <-e.arrivals:
			if !more {
				conn.Close()
				return
			}
			_, _ = conn.Write(data) // If the reader has left, collect tells the other end.
		case <-ctx.Done():
			return
		}
	}
}

func (e *tunnelEnd) backlog() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.unsent.Len()
}

// next returns the segment to send. Until its data is confirmed, later ones start with the same.
func (e *tunnelEnd) next() segment {
	e.mu.Lock()
	defer e.mu.Unlock()
	select {
	case <-e.written: // This segment has what the token stood for.
	default:
	}
	unsent := e.unsent.Bytes()
	n := min(len(unsent), maxSegmentData)
	header := segmentHeader{Ticket: e.ticket, Offset: e.confirmed, Received: e.received, Last: e.exhausted && n == len(unsent)}
	return segment{header, bytes.Clone(unsent[:n])}
}

// take acts on a segment from the other end, and reports whether either stream has moved on.
// Data for which there is no room stays unconfirmed, and so comes again.
func (e *tunnelEnd) take(s segment) (moved bool, err error) {
	if s.Offset > e.received {
		return false, fmt.Errorf("a segment starts at %d, and only %d bytes have come before it", s.Offset, e.received)
	}
	moved, err = e.confirm(s.Received)
	if err != nil || e.complete {
		return moved, err
	}
	end := s.Offset + uint64(len(s.data))
	if end > e.received {
		select {
		case e.arrivals <- bytes.Clone(s.data[e.received-s.Offset:]):
			e.received = end
			moved = true
		case <-time.After(tunnelWait):
		}
	}
	if s.Last && end == e.received {
		e.complete = true
		close(e.arrivals)
	}
	return moved, nil
}

func (e *tunnelEnd) confirm(received uint64) (moved bool, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if received <= e.confirmed {
		return false, nil
	}
	if received-e.confirmed > uint64(e.unsent.Len()) {
		return false, fmt.Errorf("a segment confirms %d bytes, which have not been sent", received)
	}
	e.unsent.Next(int(received - e.confirmed))
	e.confirmed = received
	wake(e.shrunk)
	return true, nil
}

// awaitWrite returns once the connection has been written to since the last call of next, or after a time.
func (e *tunnelEnd) awaitWrite(ctx context.Context, patience time.Duration) {
	select {
	case <-e.written:
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

// wake signals on a channel that has room for one signal, and never waits.
func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
