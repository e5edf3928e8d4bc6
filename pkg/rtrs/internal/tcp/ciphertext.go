package tcp

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
)

// encryptAhead is about how much is encrypted before the socket has taken it.
const encryptAhead = 128 << 10

// ciphertext is what has been encrypted, and waits for the socket.
type ciphertext struct {
	mu    sync.Mutex // TLS can add to it from the reader's goroutine
	bytes []byte
	sent  int // of them
	iov   [1]unix.Iovec
}

// waiting reports whether there is any.
func (c *ciphertext) waiting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.bytes) > 0
}

// write makes one system call.
func (c *ciphertext) write(fd uintptr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	iov := nowait.Append(c.iov[:0], c.bytes[c.sent:])
	n, err := nowait.WriteVector(fd, iov)
	c.sent += n
	if c.sent == len(c.bytes) {
		c.bytes = c.bytes[:0]
		c.sent = 0
	}
	return err
}

// drop lets go of the memory, since a dead connection can stay referenced for long.
func (c *ciphertext) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes = nil
	c.sent = 0
	clear(c.iov[:])
}
