package rtrs

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// The handshake's messages. Each starts with its type. The layout of a refusal
// and the first three bytes of a hello never change, so that any two versions
// can tell each other apart.

type msgType uint8

const (
	typeRefusal msgType = iota
	typeHello
	typeChallenge
	typeProof
	typeJoin
	typeWelcome
)

const (
	maxName = 64
	maxText = 600
)

type message interface {
	msgType() msgType
	// fields passes each field to c, which reads or writes it.
	fields(c *codec)
}

type helloMsg struct {
	minVersion, maxVersion uint8
	security               security
	nonce                  [32]byte
	keyIDs                 []byte // keyIDLen bytes each, the preferred one first
}

func (*helloMsg) msgType() msgType { return typeHello }

func (m *helloMsg) fields(c *codec) {
	number(c, &m.minVersion, 1)
	number(c, &m.maxVersion, 1)
	if c.reading && !m.compatible() {
		return
	}
	number(c, &m.security, 1)
	c.fixed(m.nonce[:])
	c.bytes(&m.keyIDs, maxKeyringSize*keyIDLen)
}

func (m *helloMsg) compatible() bool {
	return m.minVersion <= transport.MaxVersion && m.maxVersion >= transport.MinVersion
}

type challengeMsg struct {
	version uint8
	keyID   keyID
	nonce   [32]byte
}

func (*challengeMsg) msgType() msgType { return typeChallenge }

func (m *challengeMsg) fields(c *codec) {
	number(c, &m.version, 1)
	c.fixed(m.keyID[:])
	c.fixed(m.nonce[:])
}

type proofMsg struct{ mac [32]byte }

func (*proofMsg) msgType() msgType  { return typeProof }
func (m *proofMsg) fields(c *codec) { c.fixed(m.mac[:]) }

type joinMsg struct {
	client, incarnation  uint64
	token                uint64 // 0 unless the session is up
	path, generation     uint32
	slots, maxData       int
	wantRDMA             bool
	reconnects, failures uint64 // for the server's statistics
	name                 string
	keys                 []byte
}

func (*joinMsg) msgType() msgType { return typeJoin }

func (m *joinMsg) fields(c *codec) {
	number(c, &m.client, 8)
	number(c, &m.incarnation, 8)
	number(c, &m.token, 8)
	number(c, &m.path, 4)
	number(c, &m.generation, 4)
	number(c, &m.slots, 2)
	number(c, &m.maxData, 4)
	c.flag(&m.wantRDMA)
	number(c, &m.reconnects, 8)
	number(c, &m.failures, 8)
	c.text(&m.name, maxName)
	c.bytes(&m.keys, transport.MaxKeys)
}

type welcomeMsg struct {
	server, token uint64
	note          string // why there is no RDMA, if the client wanted it
	keys          []byte
}

func (*welcomeMsg) msgType() msgType { return typeWelcome }

func (m *welcomeMsg) fields(c *codec) {
	number(c, &m.server, 8)
	number(c, &m.token, 8)
	c.text(&m.note, maxText)
	c.bytes(&m.keys, transport.MaxKeys)
}

type refusalCode uint8

const (
	refuseOther refusalCode = iota
	refuseVersion
	refuseAuth
	refuseLimit
	refuseMemlock
	refuseGone    // the session has ended; value is the server's identity
	refuseUseRDMA // value is the port
)

// refusalMsg can take the place of any message from the server.
type refusalMsg struct {
	code  refusalCode
	value uint64
	text  string
}

func refuse(code refusalCode, format string, args ...any) *refusalMsg {
	return &refusalMsg{code: code, text: fmt.Sprintf(format, args...)}
}

func (*refusalMsg) msgType() msgType { return typeRefusal }

func (m *refusalMsg) fields(c *codec) {
	number(c, &m.code, 1)
	number(c, &m.value, 8)
	c.text(&m.text, maxText)
}

func (m *refusalMsg) Error() string { return m.text }

func (m *refusalMsg) Is(target error) bool {
	return m.code == refuseAuth && target == ErrAuth || m.code == refuseMemlock && target == transport.ErrMemlock
}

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
	if m.fields(&c); c.bad {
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
		c.p = c.p[copy(v, c.p):]
	}
}

func number[T ~uint8 | ~uint32 | ~uint64 | ~int](c *codec, v *T, width int) {
	var p [8]byte
	if !c.reading {
		binary.LittleEndian.PutUint64(p[:], uint64(*v))
	}
	if c.fixed(p[:width]); c.reading {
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

func (c *codec) bytes(v *[]byte, limit int) {
	n := len(*v)
	if number(c, &n, 2); c.reading {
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
	if c.bytes(&p, limit); c.reading {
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
