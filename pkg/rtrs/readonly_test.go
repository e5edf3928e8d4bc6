package rtrs

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// serveBothKinds answers every request with the kind of key that has sent it.
func serveBothKinds(t *testing.T, cfg Config, limits Limits, listen Addr) *Server {
	answer := func(kind string) func(*Incoming, *sched.Batch) {
		return func(r *Incoming, b *sched.Batch) { r.Reply([]byte(kind), 0, b) }
	}
	srv, err := newTestEndpoint(t, cfg).Serve(ServerConfig{
		Listen: []Addr{listen}, Handler: answer("full"), ReadOnlyHandler: answer("read-only"), Limits: limits,
	})
	must(t, err)
	return srv
}

func wantKind(t *testing.T, s *Session, want string) {
	t.Helper()
	got := make(chan string, 1)
	s.Submit(&Request{Done: func(header []byte, _ int, err error, _ *sched.Batch) {
		if err != nil {
			header = []byte(err.Error())
		}
		got <- string(header)
	}}, nil)
	if kind := next(t, got); kind != want {
		t.Errorf("got %q, want the handler for %s keys", kind, want)
	}
}

func TestReadOnlyKeyFiles(t *testing.T) {
	fullPath := keyFile(t, keyA+"\n"+keyB, 0o600)
	full, err := LoadKeyring(fullPath)
	must(t, err)
	path := filepath.Join(t.TempDir(), "look")
	must(t, GenerateReadOnlyKey(path, full))
	look, err := LoadKeyring(path)
	must(t, err)
	if !look.ReadOnly() || full.ReadOnly() || !slices.Equal(look.IDs(), full.deriveReadOnly().IDs()) {
		t.Errorf("it has the keys %v", look.IDs())
	}
	// This is HMAC-SHA-256 of "rtrs 1 read-only key" under keyA. Keys that have been handed out depend on it.
	const derived = "rtrs-read-only-key-1:597c96a405da84efecb6057a6156d2b2f849c1e39aa8312310bb81fbf0aa65cc\n"
	text, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Contains(text, []byte(derived)) || bytes.Contains(text, []byte("a1a1a1")) {
		t.Errorf("the file holds\n%s", text)
	}
	wantIs(t, GenerateReadOnlyKey(path, full), fs.ErrExist)
	wantIs(t, GenerateReadOnlyKey(path+"2", look), ErrReadOnlyKey)
	for _, paths := range [][]string{{path, fullPath}, {fullPath, path}} {
		_, err := LoadKeyring(paths...)
		wantText(t, err, "cannot be used together")
	}
	_, err = newTestEndpoint(t, Config{Keys: look}).Serve(ServerConfig{Listen: []Addr{loopback}, Handler: obey})
	wantIs(t, err, ErrReadOnlyKey)
}

func TestTheKeyChoosesTheHandler(t *testing.T) {
	full := testKeys(t)
	look := full.deriveReadOnly()
	for _, plaintext := range []bool{false, true} {
		srv := serveBothKinds(t, Config{Keys: ring(testKeys(t), full), Plaintext: plaintext}, Limits{}, loopback)
		// The last is a read-only key whose holder calls it a full one.
		for keys, want := range map[*Keyring]string{full: "full", look: "read-only", ring(look): "read-only"} {
			s, err := tryOnce(t, Config{Keys: keys, Plaintext: plaintext}, srv.Addrs()[0])
			must(t, err)
			wantKind(t, s, want)
		}
		_, err := tryOnce(t, Config{Keys: look.deriveReadOnly(), Plaintext: plaintext}, srv.Addrs()[0])
		wantText(t, err, "none of the client's keys")
		underFullID := &Keyring{keys: []*key{{id: full.keys[0].id, proofKey: look.keys[0].proofKey}}}
		_, err = tryOnce(t, Config{Keys: underFullID, Plaintext: plaintext}, srv.Addrs()[0])
		wantText(t, err, "the client did not prove")
	}
}

func TestAServerMustAskForReadOnlyClients(t *testing.T) {
	full := testKeys(t)
	srv, _ := serveOn(t, newTestEndpoint(t, Config{Keys: full}), Limits{}, loopback)
	_, err := tryOnce(t, Config{Keys: full.deriveReadOnly()}, srv.Addrs()[0])
	wantIs(t, err, ErrAuth)
	if strings.Contains(err.Error(), "release 1") {
		t.Errorf("it is taken for an old server: %v", err)
	}
}

func TestAReadOnlyKeyMakesNoServerForAFullKey(t *testing.T) {
	full := testKeys(t)
	look := full.deriveReadOnly().keys[0]
	for id, want := range map[keyID]string{look.id: "was not offered", full.keys[0].id: "the server did not prove"} {
		_, err := tryOnce(t, Config{Keys: full, Plaintext: true}, listenAsServer(t, func(c *rawEnd) {
			hello, err := c.ReadMsg()
			said := transcript{hello: hello, challenge: encodeMsg(&challengeMsg{version: 1, keyID: id})}
			if err == nil && c.WriteMsg(said.challenge) == nil && expect(c, new(proofMsg)) == nil {
				_ = c.WriteMsg(encodeMsg(said.proof(look, roleServer)))
			}
		}))
		wantText(t, err, want)
	}
}

// Without TLS, a client's identity and its session's can be seen on the network.
func TestAReadOnlyClientCannotTouchAnotherSession(t *testing.T) {
	full := testKeys(t)
	srv := serveBothKinds(t, Config{Keys: full, Plaintext: true}, Limits{}, loopback)
	s, err := tryOnce(t, Config{Keys: full, Plaintext: true}, srv.Addrs()[0])
	must(t, err)
	peer := srv.allPaths()[0].peer
	look := newTestEndpoint(t, Config{Keys: full.deriveReadOnly(), Plaintext: true})
	join := func(incarnation, sessionID uint64) error {
		c := rawConn(t, srv.Addrs()[0])
		_, err := look.authenticateServer(c)
		must(t, err)
		return ask(c, &joinMsg{
			client: peer.client, incarnation: incarnation, sessionID: sessionID, path: 9, slots: peer.geo.Slots, maxData: peer.geo.MaxData,
		}, new(welcomeMsg))
	}
	wantText(t, join(peer.incarnation, peer.sessionID), "the session has ended")
	must(t, join(peer.incarnation+1, 0))
	if !peer.Alive() {
		t.Error("the full key's session has been ended")
	}
	wantKind(t, s, "full")
}

func TestReadOnlyClientsKeepNobodyElseOut(t *testing.T) {
	const share = (32 + 8) * 136 << 10
	full := testKeys(t)
	look := Config{Keys: full.deriveReadOnly()}
	for want, limits := range map[string]Limits{"1 sessions": {Sessions: 1}, "1 connections": {Connections: 1}, "of buffers": {Memory: 6 * share}} {
		srv := serveBothKinds(t, Config{Keys: full}, limits, loopback)
		_, err := tryOnce(t, look, srv.Addrs()[0])
		must(t, err)
		_, err = tryOnce(t, look, srv.Addrs()[0])
		wantText(t, err, want)
		_, err = tryOnce(t, Config{Keys: full}, srv.Addrs()[0])
		must(t, err)
	}
}
