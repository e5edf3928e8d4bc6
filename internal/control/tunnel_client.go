package control

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A tunnel in which nothing moves asks the daemon less and less often, between these bounds.
const (
	leastTunnelPause = time.Millisecond
	mostTunnelPause  = 200 * time.Millisecond
)

// tunnelConn is the caller's connection through a tunnel.
type tunnelConn struct {
	net.Conn
	relay   *relayClient
	end     *tunnelEnd
	failure atomic.Pointer[error] // why the tunnel has broken
	close   func()
}

// dial opens a tunnel. ctx bounds only the opening.
func (r *relayClient) dial(ctx context.Context) (net.Conn, error) {
	ticket, err := r.open(ctx, step{Step: stepTunnel, From: r.from})
	if err != nil {
		return nil, err
	}
	r.used.Store(true)
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &tunnelConn{relay: r}
	c.end, c.Conn = newTunnelEnd(life, ticket)
	var pumping sync.WaitGroup
	pumping.Go(func() {
		if err := c.pump(life); err != nil && life.Err() == nil {
			// The cause is only quoted, since ErrNotRunning would say that the call reached nobody.
			c.failure.Store(new(errors.New(err.Error())))
			cancel()
		}
	})
	c.close = sync.OnceFunc(func() {
		c.Conn.Close()
		cancel()
		pumping.Wait()
		r.close(ctx, ticket)
	})
	return c, nil
}

// Read says why the tunnel has broken, where the connection itself would only end.
func (c *tunnelConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if failure := c.failure.Load(); err != nil && failure != nil {
		return n, *failure
	}
	return n, err
}

// Close returns when the daemon has been told. What has not reached it by then is dropped.
func (c *tunnelConn) Close() error {
	c.close()
	return nil
}

// pump exchanges segments until the daemon's stream has ended.
func (c *tunnelConn) pump(ctx context.Context) error {
	pause := leastTunnelPause
	for !c.end.complete {
		answer, err := c.exchange(ctx)
		if err != nil {
			return err
		}
		moved, err := c.end.take(answer)
		if err != nil {
			return err
		}
		if moved {
			pause = leastTunnelPause
			continue
		}
		c.end.awaitWrite(ctx, pause)
		pause = min(2*pause, mostTunnelPause)
	}
	return nil
}

// exchange sends the next segment, when it is this tunnel's turn.
func (c *tunnelConn) exchange(ctx context.Context) (segment, error) {
	select {
	case c.relay.turn <- struct{}{}:
	case <-ctx.Done():
		return segment{}, ctx.Err()
	}
	defer func() { <-c.relay.turn }()
	answer, err := c.relay.carryWithRetries(ctx, c.end.next().encode())
	if err != nil {
		return segment{}, err
	}
	if len(answer) == 0 {
		return segment{}, errors.New("the daemon that answers now does not know the stream")
	}
	return parseSegment(answer)
}
