package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is the error of every decoder.
var ErrMalformed = errors.New("malformed message")

// Message is the body of a control request or reply, or the state record.
type Message interface {
	// code lists the fields once, for both directions. Those of release 1 come first,
	// and all later ones are options.
	code(c *codec)
}

// Encode returns the encoding of m, which may be nil.
func Encode(m Message) []byte {
	if m == nil {
		return nil
	}
	c := codec{buf: make([]byte, 0, 256)}
	m.code(&c)
	return c.buf
}

// Decode fills m from p, and keeps no reference to p.
func Decode(p []byte, m Message) error {
	c := codec{buf: p, reading: true}
	m.code(&c)
	if c.bad {
		return ErrMalformed
	}
	return nil
}

type codec struct {
	buf     []byte
	reading bool
	bad     bool
}

// require rejects the message that is being read unless ok.
func (c *codec) require(ok bool) { c.bad = c.bad || c.reading && !ok }

func (c *codec) take(n uint64) []byte {
	if n > uint64(len(c.buf)) {
		c.bad = true
		c.buf = nil
		return nil
	}
	p := c.buf[:n]
	c.buf = c.buf[n:]
	return p
}

func (c *codec) uint(v *uint64) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, *v)
		return
	}
	x, n := binary.Uvarint(c.buf)
	c.require(n > 0)
	*v = x
	c.buf = c.buf[max(n, 0):]
}

func number[T ~int | ~int64 | ~uint8](c *codec, v *T, limit T) {
	x := uint64(*v)
	c.uint(&x)
	if c.reading {
		c.require(x <= uint64(limit))
		*v = T(min(x, uint64(limit)))
	}
}

func (c *codec) size(v *int64) { number(c, v, 1<<62) }

func (c *codec) flag(v *bool) {
	var x uint8
	if *v {
		x = 1
	}
	number(c, &x, 1)
	if c.reading {
		*v = x == 1
	}
}

func (c *codec) id(v *ID) {
	if c.reading {
		copy(v[:], c.take(uint64(len(v))))
	} else {
		c.buf = append(c.buf, v[:]...)
	}
}

// text cuts what it writes to limit bytes, and cleans what it reads for printing.
func (c *codec) text(v *string, limit int) {
	n := min(len(*v), limit)
	number(c, &n, limit)
	if c.reading {
		*v = Printable(string(c.take(uint64(n))))
	} else {
		c.buf = append(c.buf, (*v)[:n]...)
	}
}

func (c *codec) bytes(v *[]byte) {
	n := uint64(len(*v))
	c.uint(&n)
	if c.reading {
		*v = append([]byte(nil), c.take(n)...)
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// nested puts a length before m, so that m too can gain fields.
func nested(c *codec, m Message) {
	var p []byte
	if !c.reading {
		p = Encode(m)
	}
	c.bytes(&p)
	if c.reading {
		c.require(Decode(p, m) == nil)
	}
}
