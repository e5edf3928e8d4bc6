package rtrs

import (
	"errors"
	"fmt"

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
	sessionID            uint64 // 0 unless the session is up
	path, generation     uint32
	slots, maxData       int
	wantRDMA             bool
	reconnects, failures uint64 // for the server's statistics
	name                 string
	keys                 []byte
	spare                bool // the path can do without this connection
}

func (*joinMsg) msgType() msgType { return typeJoin }

func (m *joinMsg) fields(c *codec) {
	number(c, &m.client, 8)
	number(c, &m.incarnation, 8)
	number(c, &m.sessionID, 8)
	number(c, &m.path, 4)
	number(c, &m.generation, 4)
	number(c, &m.slots, 2)
	number(c, &m.maxData, 4)
	c.flag(&m.wantRDMA)
	number(c, &m.reconnects, 8)
	number(c, &m.failures, 8)
	c.text(&m.name, maxName)
	c.bytes(&m.keys, transport.MaxKeys)
	c.lastFlag(&m.spare)
}

type welcomeMsg struct {
	server, sessionID uint64
	note              string // why there is no RDMA, if the client wanted it
	keys              []byte
	takesSpares       bool
}

func (*welcomeMsg) msgType() msgType { return typeWelcome }

func (m *welcomeMsg) fields(c *codec) {
	number(c, &m.server, 8)
	number(c, &m.sessionID, 8)
	c.text(&m.note, maxText)
	c.bytes(&m.keys, transport.MaxKeys)
	c.lastFlag(&m.takesSpares)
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
	refuseSpare   // only in answer to a spare connection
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
	switch m.code {
	case refuseAuth:
		return target == ErrAuth
	case refuseMemlock:
		return target == transport.ErrMemlock
	}
	return false
}

// refusedWith returns the refusal in err, if there is one with this code.
func refusedWith(err error, code refusalCode) (*refusalMsg, bool) {
	refusal, ok := errors.AsType[*refusalMsg](err)
	if !ok || refusal.code != code {
		return nil, false
	}
	return refusal, true
}
