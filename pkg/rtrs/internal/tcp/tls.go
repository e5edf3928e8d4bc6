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
	// tlsChunk is how much is encrypted ahead of the socket.
	tlsChunk = 128 << 10
)

// Certificates prove nothing here. The proofs that follow the TLS handshake
// cover the channel's exported secret (RFC 9266), and fail if anybody sits
// between the two ends. Nothing else is sent before them.
var (
	tlsClient = &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, DynamicRecordSizingDisabled: true}
	tlsServer = sync.OnceValues(newServerConfig)
)

// newServerConfig makes a self-signed certificate, for the life of the process.
func newServerConfig() (*tls.Config, error) {
	public, secret, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, secret)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: secret}},
	}, nil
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

	mu      sync.Mutex
	pending []byte // ciphertext
	sent    int    // of pending
	iov     [1]unix.Iovec
}

func (c *Conn) Encrypt(server bool) ([]byte, error) {
	t := &tlsLayer{Conn: c.sock, owner: c}
	if server {
		cfg, err := tlsServer()
		if err != nil {
			return nil, fmt.Errorf("cannot make a TLS certificate: %w", err)
		}
		t.tls = tls.Server(t, cfg)
	} else {
		t.tls = tls.Client(t, tlsClient)
	}
	if err := t.tls.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", c.failure(err))
	}
	c.tls = t
	c.stream = t.tls
	state := t.tls.ConnectionState()
	return state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
}

func (t *tlsLayer) stopBlocking() {
	t.buffered = bufio.NewReaderSize(t.Conn, tlsReadBuffer)
	t.record = make([]byte, 0, tlsRecord)
}

func (t *tlsLayer) Read(p []byte) (int, error) {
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
	t.mu.Lock()
	defer t.mu.Unlock()
	// Only a peer that asks for new keys and reads nothing gets here.
	if len(t.pending) > 4*tlsChunk {
		return 0, fmt.Errorf("%w: it does not read", transport.ErrProtocol)
	}
	t.pending = append(t.pending, p...)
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

// backlog reports whether ciphertext waits for the socket. t may be nil.
func (t *tlsLayer) backlog() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.pending) > 0
}

// write returns how much of iov it has encrypted, which it does only once the
// socket has taken all earlier ciphertext.
func (t *tlsLayer) write(iov []unix.Iovec) (n int, err error) {
	if !t.backlog() {
		n, err = t.encrypt(iov)
		if err != nil {
			return 0, err
		}
	}
	return n, t.writePending()
}

// writePending makes one system call.
func (t *tlsLayer) writePending() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	iov := nowait.Append(t.iov[:0], t.pending[t.sent:])
	n, err := nowait.WriteVector(t.owner.fd, iov)
	t.sent += n
	if t.sent == len(t.pending) {
		t.pending = t.pending[:0]
		t.sent = 0
	}
	return err
}

// encrypt takes about tlsChunk bytes of iov, and returns how many.
func (t *tlsLayer) encrypt(iov []unix.Iovec) (n int, err error) {
	for _, v := range iov {
		p := unsafe.Slice(v.Base, v.Len)
		for len(p) > 0 && n < tlsChunk {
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
