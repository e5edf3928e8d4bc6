package rtrs

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

func encodeMsg(m message) []byte {
	c := codec{p: append(make([]byte, 0, 128), byte(m.msgType()))}
	m.fields(&c)
	return c.p
}

// decodeMsg ignores bytes after the last field, where later versions may add.
func decodeMsg(p []byte, m message) error {
	if len(p) == 0 || msgType(p[0]) != m.msgType() {
		return fmt.Errorf("%w: expected a handshake message of type %d", transport.ErrProtocol, m.msgType())
	}
	c := codec{p: p[1:], reading: true}
	m.fields(&c)
	if c.bad {
		return fmt.Errorf("%w: a malformed handshake message of type %d", transport.ErrProtocol, m.msgType())
	}
	return nil
}

// codec appends fields to p, or consumes them from it.
type codec struct {
	p            []byte
	reading, bad bool
}

func (c *codec) fixed(v []byte) {
	switch {
	case !c.reading:
		c.p = append(c.p, v...)
	case len(c.p) < len(v):
		c.bad = true
	default:
		copy(v, c.p)
		c.p = c.p[len(v):]
	}
}

func number[T ~uint8 | ~uint32 | ~uint64 | ~int](c *codec, v *T, width int) {
	var p [8]byte
	if !c.reading {
		binary.LittleEndian.PutUint64(p[:], uint64(*v))
	}
	c.fixed(p[:width])
	if c.reading {
		*v = T(binary.LittleEndian.Uint64(p[:]))
	}
}

func (c *codec) flag(v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	number(c, &n, 1)
	*v = n&1 != 0
}

// lastFlag is a flag that release 1 does not have. It is left out unless it is set.
func (c *codec) lastFlag(v *bool) {
	present := *v
	if c.reading {
		present = len(c.p) > 0
	}
	if present {
		c.flag(v)
	}
}

func (c *codec) bytes(v *[]byte, limit int) {
	n := len(*v)
	number(c, &n, 2)
	if c.reading {
		if n > limit {
			c.bad = true
			return
		}
		*v = make([]byte, n)
	}
	c.fixed(*v)
}

// text is cut to size when written, and made safe to print when read.
func (c *codec) text(v *string, limit int) {
	p := []byte((*v)[:min(len(*v), limit)])
	c.bytes(&p, limit)
	if c.reading {
		*v = printable(string(p))
	}
}

// printable replaces whatever could end a log line, steer a terminal or reorder
// text.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r == unicode.ReplacementChar || !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}
