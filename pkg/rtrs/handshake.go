package rtrs

// The handshake, on every connection:
//
//	hello      →   versions, security, key ids, nonce
//	           ←   challenge: version, key id, nonce
//	TLS 1.3        with keys, on TCP, unless both ends are set to plaintext
//	proof      →   with keys
//	           ←   proof
//	join       →   see dial.go and admit.go
//	           ←   welcome
//
// A proof is an HMAC over the sender's role, both first messages and the TLS
// channel's exported secret. The nonces keep it from being replayed, the role
// from being reflected, and the secret from being relayed into another channel.

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

type security uint8

const (
	securityNone security = iota
	securityKey
	securityTLS
)

func (e *Endpoint) security(over transport.Name) security {
	switch {
	case e.cfg.Keys == nil:
		return securityNone
	case e.cfg.Plaintext || over != transport.TCP:
		return securityKey
	}
	return securityTLS
}

const (
	roleClient = "rtrs 1 client proof"
	roleServer = "rtrs 1 server proof"
)

// transcript is what a proof covers.
type transcript struct {
	hello, challenge, binding []byte
}

func (t *transcript) proof(k *key, role string) *proofMsg {
	mac := hmac.New(sha256.New, k.proofKey())
	for _, part := range [][]byte{[]byte(role), t.hello, t.challenge, t.binding} {
		mac.Write(binary.LittleEndian.AppendUint16(nil, uint16(len(part))))
		mac.Write(part)
	}
	return &proofMsg{mac: [32]byte(mac.Sum(nil))}
}

func (t *transcript) verify(k *key, role string, got *proofMsg) bool {
	return hmac.Equal(got.mac[:], t.proof(k, role).mac[:])
}

// bind switches c to TLS if level asks for it, and adds the channel's secret.
func (t *transcript) bind(c transport.Conn, level security, server bool) (err error) {
	if level != securityTLS {
		return nil
	}
	encrypter, ok := c.(transport.Encrypter)
	if !ok {
		return fmt.Errorf("%w: this connection cannot be encrypted", ErrAuth)
	}
	t.binding, err = encrypter.Encrypt(server)
	return err
}

// authenticateServer is the client's side, up to the proofs. It times the first
// exchange.
func (e *Endpoint) authenticateServer(c transport.Conn) (roundTrip time.Duration, err error) {
	hello := helloMsg{minVersion: transport.MinVersion, maxVersion: transport.MaxVersion, security: e.security(c.Info().Transport)}
	if hello.security != securityNone {
		hello.keyIDs = e.cfg.Keys.offer()
		rand.Read(hello.nonce[:])
	}
	var challenge challengeMsg
	t := transcript{hello: encodeMsg(&hello)}
	start := e.rt.Now()
	t.challenge, err = exchange(c, t.hello, &challenge)
	if e.ReadOnly() {
		err = explainToReadOnly(err)
	}
	if err != nil {
		return 0, err
	}
	roundTrip = e.rt.Now().Sub(start)
	if challenge.version < transport.MinVersion || challenge.version > transport.MaxVersion {
		return 0, versionMismatch(transport.MinVersion, transport.MaxVersion, challenge.version, challenge.version)
	}
	if hello.security == securityNone {
		return roundTrip, nil
	}
	k := e.cfg.Keys.choose(challenge.keyID[:])
	if k == nil {
		return 0, fmt.Errorf("%w: the server chose key %s, which was not offered", ErrAuth, challenge.keyID)
	}
	if err := t.bind(c, hello.security, false); err != nil {
		return 0, err
	}
	var proof proofMsg
	if err := ask(c, t.proof(k, roleClient), &proof); err != nil {
		return 0, err
	}
	if !t.verify(k, roleServer, &proof) {
		return 0, fmt.Errorf("%w: the server did not prove that it holds key %s; check the address, and what lies between", ErrAuth, k.id)
	}
	return roundTrip, nil
}

// authenticateClient is the server's side, from a hello to the proofs. It takes the
// endpoint's keys and those of readOnlyKeys, which may be nil, and says which kind was proved.
func (e *Endpoint) authenticateClient(c transport.Conn, first []byte, readOnlyKeys *Keyring) (readOnly bool, err error) {
	var hello helloMsg
	if err := decodeMsg(first, &hello); err != nil {
		return false, err
	}
	if !hello.compatible() {
		return false, versionMismatch(hello.minVersion, hello.maxVersion, transport.MinVersion, transport.MaxVersion)
	}
	level := e.security(c.Info().Transport)
	if hello.security != level {
		return false, securityMismatch(hello.security, level)
	}
	challenge := challengeMsg{version: min(hello.maxVersion, transport.MaxVersion)}
	if level == securityNone {
		return false, c.WriteMsg(encodeMsg(&challenge))
	}
	k := e.cfg.Keys.choose(hello.keyIDs)
	if k == nil && readOnlyKeys != nil {
		k = readOnlyKeys.choose(hello.keyIDs)
		readOnly = true
	}
	if k == nil {
		return false, refuseKey("the server holds none of the client's keys (%s); give both ends the same key file", formatKeyIDs(hello.keyIDs))
	}
	challenge.keyID = k.id
	rand.Read(challenge.nonce[:])
	t := transcript{hello: first, challenge: encodeMsg(&challenge)}
	return readOnly, t.challengeClient(c, level, k)
}

// challengeClient sends the challenge, and answers a good proof with the server's own.
func (t *transcript) challengeClient(c transport.Conn, level security, k *key) error {
	if err := c.WriteMsg(t.challenge); err != nil {
		return err
	}
	if err := t.bind(c, level, true); err != nil {
		return err
	}
	var proof proofMsg
	if err := expect(c, &proof); err != nil {
		return err
	}
	if !t.verify(k, roleClient, &proof) {
		return refuseKey("the client did not prove that it holds key %s; check what lies between the two ends", k.id)
	}
	return c.WriteMsg(encodeMsg(t.proof(k, roleServer)))
}

func refuseKey(format string, args ...any) error {
	refusal := refuse(refuseAuth, "%v: %s", ErrAuth, fmt.Sprintf(format, args...))
	refusal.value = knowsReadOnlyKeys
	return refusal
}

func versionMismatch(clientMin, clientMax, serverMin, serverMax uint8) error {
	span := func(from, to uint8) string {
		if from == to {
			return fmt.Sprintf("version %d", from)
		}
		return fmt.Sprintf("versions %d to %d", from, to)
	}
	return refuse(refuseVersion, "the client speaks transport protocol %s and the server %s; upgrade the older end",
		span(clientMin, clientMax), span(serverMin, serverMax))
}

func securityMismatch(client, server security) error {
	text := "the client encrypts and the server does not; set encryption alike at both ends"
	switch {
	case client > securityTLS:
		text = "the client asks for an unknown kind of security; upgrade the server"
	case client == securityNone:
		text = "the server needs a key and the client has none; give the client the server's key file"
	case server == securityNone:
		text = "the client has a key and the server has none; give the server the same key file"
	case server == securityTLS:
		text = "the server encrypts and the client does not; set encryption alike at both ends"
	}
	return refuseKey("%s", text)
}

// exchange sends a client's message, and returns the answer as it came.
func exchange(c transport.Conn, question []byte, answer message) ([]byte, error) {
	if err := c.WriteMsg(question); err != nil {
		return nil, err
	}
	p, err := c.ReadMsg()
	if err != nil {
		return nil, err
	}
	refusal := new(refusalMsg)
	if err := decodeMsg(p, refusal); err == nil {
		return nil, fmt.Errorf("refused by the server: %w", refusal)
	}
	if err := decodeMsg(p, answer); err != nil {
		return nil, err
	}
	return p, nil
}

func ask(c transport.Conn, question, answer message) error {
	_, err := exchange(c, encodeMsg(question), answer)
	return err
}

func expect(c transport.Conn, m message) error {
	p, err := c.ReadMsg()
	if err != nil {
		return err
	}
	return decodeMsg(p, m)
}
