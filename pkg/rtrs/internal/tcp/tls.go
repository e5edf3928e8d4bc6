package tcp

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	tlsRecord     = 16 << 10
	tlsReadBuffer = 64 << 10
)

// Certificates prove nothing here. The proofs that follow the TLS handshake
// cover the channel's exported secret (RFC 9266), and fail if anybody sits
// between the two ends. Nothing else is sent before them.
var ownCertificate = sync.OnceValues(newCertificate)

// newCertificate makes a self-signed certificate, for the life of the process.
func newCertificate() (tls.Certificate, error) {
	public, secret, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, secret)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: secret}, err
}

// tlsLayer is the net.Conn under a tls.Conn. After the handshake it collects
// what that writes, so that encrypting never blocks.
type tlsLayer struct {
	net.Conn
	owner      *Conn
	tls        *tls.Conn
	buffered   *bufio.Reader // from Start on
	beforeWait func()
	record     []byte // gathers small pieces into one record; the writer's
	// exact keeps TLS from reading beyond its last record, which sealed frames follow.
	exact bool
}

func (c *Conn) Encrypt(server bool) ([]byte, error) {
	t := &tlsLayer{Conn: c.sock, owner: c}
	cfg, err := c.tlsConfig(server)
	if err != nil {
		return nil, fmt.Errorf("cannot make a TLS certificate: %w", err)
	}
	if server {
		t.tls = tls.Server(t, cfg)
	} else {
		t.tls = tls.Client(t, cfg)
	}
	if err := t.tls.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", c.failure(err))
	}
	c.tls = t
	c.stream = t.tls
	state := t.tls.ConnectionState()
	if agreedOnSealing(&state) {
		t.exact = true
		if err := c.prepareSealing(&state, server); err != nil {
			return nil, err
		}
	}
	return state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
}

func (c *Conn) tlsConfig(server bool) (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true}
	if !c.tlsOnly {
		cfg.NextProtos = []string{sealedProtocol}
	}
	if !server {
		cfg.InsecureSkipVerify = true
		return cfg, nil
	}
	certificate, err := ownCertificate()
	cfg.Certificates = []tls.Certificate{certificate}
	return cfg, err
}

func (c *Conn) prepareSealing(state *tls.ConnectionState, server bool) error {
	ours, theirs := clientLabel, serverLabel
	if server {
		ours, theirs = theirs, ours
	}
	incoming, err := exportRecords(state, theirs)
	if err != nil {
		return err
	}
	c.in.unsealer = &unsealer{records: incoming}
	c.out.sealer, err = exportRecords(state, ours)
	return err
}

func (t *tlsLayer) stopBlocking() {
	t.buffered = bufio.NewReaderSize(t.Conn, tlsReadBuffer)
	t.record = make([]byte, 0, tlsRecord)
}

func (t *tlsLayer) Read(p []byte) (int, error) {
	if t.exact {
		p = p[:min(len(p), 1)]
	}
	if t.buffered == nil {
		return t.Conn.Read(p)
	}
	if t.buffered.Buffered() == 0 {
		t.beforeWait()
	}
	n, err := t.buffered.Read(p)
	if n > 0 {
		nowait.Arrived()
		t.owner.heard.Store(true)
	}
	return n, err
}

func (t *tlsLayer) Write(p []byte) (int, error) {
	if t.buffered == nil {
		return t.Conn.Write(p)
	}
	out := &t.owner.out.encrypted
	out.mu.Lock()
	defer out.mu.Unlock()
	// Only a peer that asks for new keys and reads nothing gets here.
	if len(out.bytes) > 4*encryptAhead {
		return 0, fmt.Errorf("%w: it does not read", transport.ErrProtocol)
	}
	out.bytes = append(out.bytes, p...)
	return len(p), nil
}

// readAll feeds r until the connection fails.
func (t *tlsLayer) readAll(r *reader) error {
	t.beforeWait = r.endBatch
	for !t.owner.aborted() {
		n, readErr := t.tls.Read(r.space())
		r.extend(n) // bytes can come with an error
		if err := r.consume(); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
	return transport.ErrClosed
}

// encrypt takes about encryptAhead bytes of iov, and returns how many.
func (t *tlsLayer) encrypt(iov []unix.Iovec) (n int, err error) {
	for _, v := range iov {
		p := unsafe.Slice(v.Base, v.Len)
		for len(p) > 0 && n < encryptAhead {
			part := p[:min(len(p), tlsRecord-len(t.record))]
			if err := t.addToRecord(part); err != nil {
				return 0, err
			}
			p = p[len(part):]
			n += len(part)
		}
	}
	return n, t.endRecord()
}

// addToRecord takes what fits the record. A part that fills one by itself is
// encrypted from where it lies.
func (t *tlsLayer) addToRecord(part []byte) error {
	if len(part) == tlsRecord {
		_, err := t.tls.Write(part)
		return err
	}
	t.record = append(t.record, part...)
	if len(t.record) < tlsRecord {
		return nil
	}
	return t.endRecord()
}

// endRecord encrypts what has been gathered.
func (t *tlsLayer) endRecord() error {
	if len(t.record) == 0 {
		return nil
	}
	_, err := t.tls.Write(t.record)
	t.record = t.record[:0]
	return err
}
