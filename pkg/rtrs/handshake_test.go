package rtrs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// rawEnd is a connection on which the test speaks the protocol itself.
type rawEnd struct {
	*tcp.Conn
	sock net.Conn
}

func rawConn(t testing.TB, to Addr) *rawEnd {
	sock, err := net.Dial("tcp", to.hostPort())
	must(t, err)
	c, err := tcp.NewConn(sock.(*net.TCPConn))
	must(t, err)
	t.Cleanup(c.Release)
	must(t, sock.SetDeadline(time.Now().Add(patience)))
	return &rawEnd{c.(*tcp.Conn), sock}
}

// listenAsServer runs serve on the server's end of each connection.
func listenAsServer(t testing.TB, serve func(*rawEnd)) Addr {
	return listenRaw(t, func(sock net.Conn) {
		if c, err := tcp.NewConn(sock.(*net.TCPConn)); err == nil {
			serve(&rawEnd{c.(*tcp.Conn), sock})
		}
	})
}

func tryOnce(t *testing.T, client Config, to Addr) (*Session, error) {
	s := dial(t, newTestEndpoint(t, client), SessionConfig{Paths: []Addr{to}, MaxReconnects: 1})
	return s, firstOutcome(t, s)
}

func ring(rings ...*Keyring) *Keyring {
	all := new(Keyring)
	for _, r := range rings {
		all.keys = append(all.keys, r.keys...)
	}
	return all
}

func TestWhoGetsIn(t *testing.T) {
	old, fresh := testKeys(t), testKeys(t)
	for name, c := range map[string]struct {
		client, server Config
		refusal        string
	}{
		"same key":             {Config{Keys: old}, Config{Keys: old}, ""},
		"plaintext":            {Config{Keys: old, Plaintext: true}, Config{Keys: old, Plaintext: true}, ""},
		"server has both":      {Config{Keys: old}, Config{Keys: ring(fresh, old)}, ""},
		"client has both":      {Config{Keys: ring(fresh, old)}, Config{Keys: old}, ""},
		"other key":            {Config{Keys: old}, Config{Keys: fresh}, "none of the client's keys (" + old.IDs()[0]},
		"client has none":      {Config{}, Config{Keys: old}, "the client has none"},
		"server has none":      {Config{Keys: old}, Config{}, "the server has none"},
		"empty keyrings":       {Config{Keys: ring()}, Config{Keys: ring()}, "none of the client's keys"},
		"only client encrypts": {Config{Keys: old}, Config{Keys: old, Plaintext: true}, "the client encrypts"},
		"only server encrypts": {Config{Keys: old, Plaintext: true}, Config{Keys: old}, "the server encrypts"},
		"right id, wrong key":  {Config{Keys: &Keyring{keys: []*key{{id: old.keys[0].id, proofKey: fresh.keys[0].proofKey}}}}, Config{Keys: old}, "did not prove"},
	} {
		t.Run(name, func(t *testing.T) {
			var log logBook
			c.server.Log = log.logger()
			srv, _ := serveOn(t, newTestEndpoint(t, c.server), Limits{}, loopback)
			s, err := tryOnce(t, c.client, srv.Addrs()[0])
			if c.refusal == "" {
				must(t, err)
				must(t, echo(1, 100).on(s).wait(t))
				return
			}
			wantIs(t, err, ErrAuth)
			wantText(t, err, c.refusal)
			s.SetMaxReconnects(3)
			eventually(t, "three attempts have failed", func() bool { return s.Stats()[0].FailedReconnects == 2 })
			srv.Close()
			if len(log.lines(c.refusal)) != 1 || s.ServerID() != 0 {
				t.Errorf("want one line in the server's log, got %q", log.lines(""))
			}
		})
	}
}

// recording is what crossed a relay, each way.
type recording struct {
	mu    sync.Mutex
	bytes map[bool][]byte
}

func (r *recording) tap(toServer bool, p []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes[toServer] = append(r.bytes[toServer], p...)
}

func (r *recording) get(toServer bool) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.bytes[toServer])
}

// record runs one request, with id 1, through a relay.
func record(t *testing.T, cfg Config) (*recording, *Server, *service) {
	rec := &recording{bytes: map[bool][]byte{}}
	srv, svc := serveOn(t, newTestEndpoint(t, cfg), Limits{}, loopback)
	s, err := tryOnce(t, cfg, newRelay(t, srv.Addrs()[0], rec.tap).addr)
	must(t, err)
	must(t, echo(1, 100).on(s).wait(t))
	s.Close()
	return rec, srv, svc
}

func TestWhatAnObserverSees(t *testing.T) {
	keys := testKeys(t)
	for _, plaintext := range []bool{true, false} {
		rec, _, _ := record(t, Config{Keys: keys, Plaintext: plaintext, Name: "gateway-name"})
		wire := append(rec.get(true), rec.get(false)...)
		if bytes.Contains(wire, noise(1, 100)) != plaintext || bytes.Contains(wire, []byte("gateway-name")) != plaintext {
			t.Errorf("plaintext is %v, and the wire says otherwise", plaintext)
		}
		if bytes.Contains(wire, keys.keys[0].proofKey()) {
			t.Error("the key is on the wire")
		}
	}
}

func TestARecordingIsUseless(t *testing.T) {
	cfg := Config{Keys: testKeys(t), Plaintext: true, Name: "gateway-name"}
	rec, srv, svc := record(t, cfg)

	c := rawConn(t, srv.Addrs()[0])
	_, err := c.sock.Write(rec.get(true))
	must(t, err)
	must(t, expect(c, new(challengeMsg)))
	refused := new(refusalMsg)
	must(t, expect(c, refused))
	wantIs(t, refused, ErrAuth)
	if _, err := c.ReadMsg(); !errors.Is(err, transport.ErrHungUp) || svc.times(1) != 1 {
		t.Errorf("after the refusal: %v, and the request was seen %d times", err, svc.times(1))
	}

	heard := make(chan []byte, 1)
	_, err = tryOnce(t, cfg, listenRaw(t, func(sock net.Conn) {
		_, _ = sock.Write(rec.get(false))
		p, _ := io.ReadAll(sock)
		heard <- p
	}))
	wantIs(t, err, ErrAuth)
	if bytes.Contains(next(t, heard), []byte(cfg.Name)) {
		t.Error("the client gave its name to a recording")
	}
}

func TestAReflectedProofIsUseless(t *testing.T) {
	keys := testKeys(t)
	_, err := tryOnce(t, Config{Keys: keys, Plaintext: true}, listenAsServer(t, func(c *rawEnd) {
		var proof proofMsg
		if expect(c, new(helloMsg)) == nil && ask(c, &challengeMsg{version: 1, keyID: keys.keys[0].id}, &proof) == nil {
			_ = c.WriteMsg(encodeMsg(&proof))
		}
	}))
	wantText(t, err, "the server did not prove")
}

// A proxy that ends TLS on both sides and passes every message on unchanged.
func TestProofsAreBoundToTheirChannel(t *testing.T) {
	cfg := Config{Keys: testKeys(t)}
	srv, _ := serveOn(t, newTestEndpoint(t, cfg), Limits{}, loopback)
	up := rawConn(t, srv.Addrs()[0])
	pass := func(from, to *rawEnd) bool {
		p, err := from.ReadMsg()
		return err == nil && to.WriteMsg(p) == nil
	}
	done := make(chan struct{})
	_, err := tryOnce(t, cfg, listenAsServer(t, func(down *rawEnd) {
		defer close(done)
		for round := 0; pass(down, up) && pass(up, down); round++ {
			if round == 0 {
				_ = new(transcript).bind(down, securityTLS, true)
				_ = new(transcript).bind(up, securityTLS, false)
			}
		}
	}))
	wantText(t, err, "the client did not prove")
	next(t, done)
}

func TestAJoinCannotSkipTheProof(t *testing.T) {
	keys := testKeys(t)
	srv, _ := serveOn(t, newTestEndpoint(t, Config{Keys: keys, Plaintext: true}), Limits{}, loopback)
	c := rawConn(t, srv.Addrs()[0])
	must(t, ask(c, &helloMsg{minVersion: 1, maxVersion: 1, security: securityKey, keyIDs: keys.offer()}, new(challengeMsg)))
	wantIs(t, ask(c, &joinMsg{slots: 1, maxData: 1}, new(welcomeMsg)), transport.ErrHungUp)
}

func TestVersions(t *testing.T) {
	var log logBook
	srv, _ := serveOn(t, newTestEndpoint(t, Config{Log: log.logger()}), Limits{}, loopback)
	var challenge challengeMsg
	must(t, ask(rawConn(t, srv.Addrs()[0]), &helloMsg{minVersion: 1, maxVersion: 9}, &challenge))
	if challenge.version != 1 {
		t.Errorf("agreed on version %d", challenge.version)
	}
	_, err := exchange(rawConn(t, srv.Addrs()[0]), []byte{byte(typeHello), 7, 9}, &challenge)
	wantText(t, err, "versions 7 to 9 and the server version 1")
	eventually(t, "the server says so too", func() bool { return len(log.lines("versions 7 to 9")) == 1 })

	_, err = tryOnce(t, Config{}, listenAsServer(t, func(c *rawEnd) {
		if expect(c, new(helloMsg)) == nil {
			_ = c.WriteMsg(encodeMsg(&challengeMsg{version: 5}))
		}
	}))
	wantText(t, err, "version 1 and the server version 5")
}

func TestOtherProtocolsGetOneLine(t *testing.T) {
	for want, says := range map[string]string{
		"speaks HTTP":      "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n",
		"speaks TLS":       "\x16\x03\x01\x02\x00\x01\x00",
		"unknown protocol": "\x1b[2J\nhello",
		"limit is 1024":    "RTRS\xff\xff",
		"NBD client":       "",
	} {
		var log logBook
		limits := Limits{HandshakeTimeout: patience}
		if says == "" {
			limits.HandshakeTimeout = 50 * time.Millisecond
		}
		srv, _ := serveOn(t, newTestEndpoint(t, Config{Log: log.logger()}), limits, loopback)
		c := rawConn(t, srv.Addrs()[0])
		_, err := io.WriteString(c.sock, says)
		must(t, err)
		if answer, _ := io.ReadAll(c.sock); len(answer) > 0 {
			t.Errorf("the server answered %q", answer)
		}
		srv.Close()
		if len(log.lines("")) != 1 || len(log.lines(want)) != 1 || len(log.lines(c.Info().Local)) != 1 {
			t.Errorf("want one line with %q and the address, got %q", want, log.lines(""))
		}
	}
}

func TestDiallingAnNBDServer(t *testing.T) {
	_, err := tryOnce(t, Config{}, listenRaw(t, func(sock net.Conn) {
		_, _ = sock.Write(binary.BigEndian.AppendUint16([]byte("NBDMAGICIHAVEOPT"), 3))
		_, _ = io.Copy(io.Discard, sock)
	}))
	wantText(t, err, "speaks NBD", "check the port")
}

func TestPeersCannotForgeOutput(t *testing.T) {
	const evil = "é\n{\"level\":\"error\"}\x1b[2J\u009b\u202e\xff\r"
	const want = "é?{\"level\":\"error\"}?[2J????"
	srv, svc := serveOn(t, newTestEndpoint(t, Config{}), Limits{}, loopback)
	s, err := tryOnce(t, Config{Name: evil + strings.Repeat("x", 2000)}, srv.Addrs()[0])
	must(t, err)
	heldEcho(1, 0).on(s)
	in := next(t, svc.held)
	if name := in.Peer.Name(); !strings.HasPrefix(name, want) || len(name) > maxName {
		t.Errorf("the name is %q", name)
	}
	obey(in, nil)
	if name := srv.Stats()[0].Name; strings.ContainsAny(name, "\n\x1b\"{ ?") {
		t.Errorf("the path is called %q", name)
	}

	_, err = tryOnce(t, Config{}, listenAsServer(t, func(c *rawEnd) {
		if expect(c, new(helloMsg)) == nil {
			_ = c.WriteMsg(encodeMsg(&refusalMsg{text: evil}))
		}
	}))
	wantText(t, err, want)
}
