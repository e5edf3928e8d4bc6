// Package nbdtest is the least NBD client that tests without outside tools need:
// one request at a time, with simple replies. It knows nothing of pools.
package nbdtest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// The commands.
const (
	Read  = 0
	Write = 1
	Flush = 3
	Trim  = 4
	Zero  = 6
)

// The flags of a command, to be ORed to it.
const (
	FUA    = 1 << 16
	NoHole = 2 << 16
)

var be = binary.BigEndian

// Client is a connection to one export. It gives up a minute after Dial.
type Client struct {
	net.Conn
	Size int64
	buf  [28]byte
}

// Dial connects to an export.
func Dial(network, address, export string) (*Client, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	c := &Client{Conn: conn}
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if err := c.handshake(export); err != nil {
		conn.Close()
		return nil, fmt.Errorf("NBD handshake for %q: %w", export, err)
	}
	return c, nil
}

func (c *Client) handshake(export string) error {
	const greetingLen, answerLen = 18, 10
	const fixedAndNoZeroes, exportName = 3, 1
	if _, err := io.ReadFull(c.Conn, c.buf[:greetingLen]); err != nil {
		return err
	}
	option := be.AppendUint32(nil, fixedAndNoZeroes)
	option = append(option, "IHAVEOPT"...)
	option = be.AppendUint32(option, exportName)
	option = be.AppendUint32(option, uint32(len(export)))
	option = append(option, export...)
	if _, err := c.Write(option); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.Conn, c.buf[:answerLen]); err != nil {
		return err
	}
	c.Size = int64(be.Uint64(c.buf[:]))
	return nil
}

// Do sends a command for len(p) bytes, and allocates nothing. The server's
// refusal is a bare [syscall.Errno].
func (c *Client) Do(command uint32, p []byte, offset int64) error {
	const requestMagic, cookie, replyLen = 0x25609513, 0, 16
	head := be.AppendUint32(c.buf[:0], requestMagic)
	head = be.AppendUint32(head, command)
	head = be.AppendUint64(head, cookie)
	head = be.AppendUint64(head, uint64(offset))
	head = be.AppendUint32(head, uint32(len(p)))
	if _, err := c.Write(head); err != nil {
		return err
	}
	if uint16(command) == Write {
		if _, err := c.Write(p); err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(c.Conn, c.buf[:replyLen]); err != nil {
		return err
	}
	if code := be.Uint32(c.buf[4:]); code != 0 {
		return syscall.Errno(code)
	}
	if uint16(command) != Read {
		return nil
	}
	_, err := io.ReadFull(c.Conn, p)
	return err
}
