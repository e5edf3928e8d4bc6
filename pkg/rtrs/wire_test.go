package rtrs

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// golden returns a recording of version 1. Deployed peers send these bytes, so
// the file is never regenerated.
func golden(t testing.TB, name string) []byte { return recorded(t, "testdata/wire-v1.txt", name) }

func recorded(t testing.TB, path, name string) []byte {
	text, err := os.ReadFile(path)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] == name {
			wire, err := hex.DecodeString(fields[1])
			must(t, err)
			return wire
		}
	}
	t.Fatalf("no recording called %s", name)
	return nil
}

var (
	goldenKey     = newKey(bytes.Repeat([]byte{0xa1}, keyLen))
	goldenBinding = bytes.Repeat([]byte{3}, 32)
)

func goldenMessages() map[string]message {
	hello := &helloMsg{1, 1, securityTLS, [32]byte(bytes.Repeat([]byte{1}, 32)), goldenKey.id[:]}
	challenge := &challengeMsg{1, goldenKey.id, [32]byte(bytes.Repeat([]byte{2}, 32))}
	t := transcript{encodeMsg(hello), encodeMsg(challenge), goldenBinding}
	return map[string]message{
		"hello":        hello,
		"challenge":    challenge,
		"client-proof": t.proof(goldenKey, roleClient),
		"server-proof": t.proof(goldenKey, roleServer),
		"join":         &joinMsg{0x1122334455667788, 2, 3, 4, 5, 40, 136 << 10, true, 6, 7, "gateway", []byte{8, 9}, false},
		"welcome":      &welcomeMsg{0x8877665544332211, 3, "no device", []byte{10, 11}, false},
		"refusal":      &refusalMsg{refuseGone, 0x8877665544332211, "the session has ended"},
	}
}

func blank(m message) message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(message) }

func TestGoldenMessages(t *testing.T) {
	for name, want := range goldenMessages() {
		wire, got := golden(t, name), blank(want)
		p, err := tcp.UnwrapMsg(bytes.NewReader(wire))
		must(t, err)
		must(t, decodeMsg(p, got))
		if !reflect.DeepEqual(got, want) || !bytes.Equal(tcp.WrapMsg(encodeMsg(want)), wire) {
			t.Errorf("%s: read %+v, want %+v; wrote %x", name, got, want, tcp.WrapMsg(encodeMsg(want)))
		}
		must(t, decodeMsg(append(p, "a later field"...), got))
		for n := range p {
			wantIs(t, decodeMsg(p[:n], blank(want)), transport.ErrProtocol)
		}
	}
}

func FuzzHandshakeMessages(f *testing.F) {
	messages := goldenMessages()
	for name, m := range messages {
		f.Add(golden(f, name))
		f.Add(encodeMsg(m))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, p []byte) {
		if msg, err := tcp.UnwrapMsg(bytes.NewReader(p)); err == nil && !bytes.HasPrefix(p, tcp.WrapMsg(msg)) {
			t.Fatalf("unwrapped %x", msg)
		}
		for _, kind := range messages {
			m, again := blank(kind), blank(kind)
			if decodeMsg(p, m) != nil {
				continue
			}
			wire := encodeMsg(m)
			if err := decodeMsg(wire, again); err != nil || len(wire) > transport.MaxMsg || !reflect.DeepEqual(m, again) {
				t.Fatalf("%+v became %+v, %v", m, again, err)
			}
		}
	})
}

// scripted is a peer that says its lines whatever it hears.
type scripted struct {
	transport.Conn
	lines [][]byte
}

func (*scripted) Info() transport.Info  { return transport.Info{Transport: transport.Mem} }
func (*scripted) WriteMsg([]byte) error { return nil }

func (s *scripted) ReadMsg() ([]byte, error) {
	line := s.lines[0]
	s.lines = s.lines[1:]
	return line, nil
}

// isConvinced plays the server, which takes read-only keys too.
func isConvinced(e *Endpoint, c transport.Conn, hello []byte) bool {
	var readOnlyKeys *Keyring
	if e.cfg.Keys != nil {
		readOnlyKeys = e.cfg.Keys.deriveReadOnly()
	}
	_, err := e.authenticateClient(c, hello, readOnlyKeys)
	return err == nil
}

func FuzzNobodyGetsInWithoutTheKey(f *testing.F) {
	messages := goldenMessages()
	messages["hello"].(*helloMsg).security = securityKey
	f.Add(encodeMsg(messages["hello"]), encodeMsg(messages["client-proof"]))
	f.Add(encodeMsg(messages["challenge"]), encodeMsg(messages["server-proof"]))
	e := newTestEndpoint(f, Config{Keys: &Keyring{keys: []*key{goldenKey}}})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if isConvinced(e, &scripted{lines: [][]byte{second}}, first) {
			t.Error("the server was convinced")
		}
		if _, err := e.authenticateServer(&scripted{lines: [][]byte{first, second}}); err == nil {
			t.Error("the client was convinced")
		}
	})
}

func FuzzKeyFiles(f *testing.F) {
	f.Add(keyA)
	f.Add("\ufeff# two\r\n " + keyA + " \r\n" + keyB + "\n")
	f.Add(keyA[:40])
	f.Fuzz(func(t *testing.T, text string) {
		var r Keyring
		if err := r.parse(text); err == nil && (len(r.keys) == 0 || len(r.keys) > maxKeyringSize) {
			t.Fatalf("accepted %d keys", len(r.keys))
		} else if err != nil && strings.Contains(err.Error(), "a1a1") {
			t.Fatalf("the error quotes the key: %v", err)
		}
	})
}
