package tcp

import "io"

// These methods let the tests of the session core play a faulty peer, and see
// what a connection holds. Nothing else uses them.

// PlayRelease1 keeps the frames of an encrypted connection inside TLS. It comes before Encrypt.
func (c *Conn) PlayRelease1() { c.tlsOnly = true }

// Sealed reports whether frames are sealed.
func (c *Conn) Sealed() bool { return c.out.sealer != nil }

// Stream returns the socket, or TLS over it.
func (c *Conn) Stream() io.ReadWriter { return c.stream }

// Landed returns the data that has arrived of a frame that is not whole yet.
func (c *Conn) Landed() []byte {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	if !c.in.open {
		return nil
	}
	return c.in.frame.Data[:c.in.filled]
}

// IdleBuffers counts the landing buffers that are mapped and not in use.
func (c *Conn) IdleBuffers() int {
	pool := &c.in.buffers
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return len(pool.free)
}
