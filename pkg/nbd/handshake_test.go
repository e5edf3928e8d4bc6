package nbd

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func equal(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInfoAndList(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{BlockSize: 4096})
	p := dial(t, r.addr)
	equal(t, p.ask(nbdproto.OptInfo, infoData("", nbdproto.InfoName, 77), nbdproto.RepAck),
		"\x00\x00"+"\x00\x00\x00\x00\x00\x40\x00\x00"+"\x09\x6d",
		"\x00\x03"+"\x00\x00\x10\x00"+"\x00\x00\x10\x00"+"\x02\x00\x00\x00",
		"\x00\x01disk", "")

	r.add(ExportConfig{Name: "archive", Size: 512, ReadOnly: true})
	equal(t, p.ask(nbdproto.OptList, nil, nbdproto.RepAck), string(counted("archive")), string(counted("disk")), "")
	p.ask(nbdproto.OptGo, infoData(""), nbdproto.RepUnknown)
	p.ask(nbdproto.OptGo, infoData("nowhere"), nbdproto.RepUnknown)
	p.ask(nbdproto.OptStructured, nil, nbdproto.RepAck)
	equal(t, p.ask(nbdproto.OptInfo, infoData("archive"), nbdproto.RepAck)[:1], "\x00\x00"+"\x00\x00\x00\x00\x00\x00\x02\x00"+"\x01\x8f")
	p.ask(nbdproto.OptAbort, []byte("ignored"), nbdproto.RepAck)
	p.expectClosed()
}

func TestExportName(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	for flags, size := range map[uint32]int{0: 134, nbdproto.FlagFixedNewstyle: 134, nbdproto.FlagFixedNewstyle | nbdproto.FlagNoZeroes: 10} {
		p := connect(t, r.addr).greet(flags)
		p.put(optionBytes(nbdproto.OptExportName, []byte("disk")))
		if got := be.Uint64(p.get(size)); got != rigSize {
			t.Errorf("size %d", got)
		}
		p.roundTrip(0, 512, byte(flags))
	}
	p := dial(t, r.addr)
	p.put(optionBytes(nbdproto.OptExportName, []byte("no\nwhere")))
	p.expectClosed()
	r.awaitLog(`no export \"no\\nwhere\"`)
}

func TestBadOptionsLeaveTheHandshakeUsable(t *testing.T) {
	p := dial(t, newRig(t, Limits{OptionBytes: 64}, ExportConfig{}).addr)
	p.ask(4711, []byte("data"), nbdproto.RepUnsupported)
	p.ask(nbdproto.OptStartTLS, nil, nbdproto.RepPolicy)
	p.ask(nbdproto.OptGo, make([]byte, 65), nbdproto.RepTooBig)
	p.ask(nbdproto.OptSetMeta, metaData("disk", nbdproto.AllocationContext), nbdproto.RepInvalid)
	for _, option := range []uint32{nbdproto.OptList, nbdproto.OptStructured, nbdproto.OptStartTLS, nbdproto.OptGo, nbdproto.OptInfo, nbdproto.OptListMeta} {
		p.ask(option, []byte{1}, nbdproto.RepInvalid)
		p.ask(option, []byte("\xff\xff\xff\xffdisk\x00\x00"), nbdproto.RepInvalid)
	}
	p.ask(nbdproto.OptGo, append(infoData("disk"), 0, 1), nbdproto.RepInvalid)
	p.ask(nbdproto.OptListMeta, append(counted("disk"), 0xff, 0xff, 0xff, 0xff), nbdproto.RepInvalid)
	p.enter("disk").roundTrip(0, 512, 1)
}

func TestMetaContexts(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.add(ExportConfig{Name: "other", Size: 512})
	_, err := AddExport(r.server, ExportConfig{Name: "plain", Size: 512}, struct{ Device[testState] }{r.disk})
	check(t, err)
	const listed, selected = "\x00\x00\x00\x00base:allocation", "\x00\x00\x00\x01base:allocation"

	p := dial(t, r.addr)
	p.ask(nbdproto.OptStructured, nil, nbdproto.RepAck)
	equal(t, p.ask(nbdproto.OptListMeta, metaData("disk"), nbdproto.RepAck), listed, "")
	equal(t, p.ask(nbdproto.OptListMeta, metaData("disk", "qemu:x", "base:"), nbdproto.RepAck), listed, "")
	equal(t, p.ask(nbdproto.OptListMeta, metaData("plain"), nbdproto.RepAck), "")
	equal(t, p.ask(nbdproto.OptSetMeta, metaData("disk"), nbdproto.RepAck), "")
	equal(t, p.ask(nbdproto.OptSetMeta, metaData("disk", "base:"), nbdproto.RepAck), "")
	equal(t, p.ask(nbdproto.OptSetMeta, metaData("disk", "qemu:x", nbdproto.AllocationContext), nbdproto.RepAck), selected, "")

	// The selection was for another export.
	p.enter("other").send(header{kind: nbdproto.CmdStatus, length: 512}, 0)
	p.expectChunk(nbdproto.ChunkError, []byte{0, 0, 0, 22, 0, 0})
}

func TestForeignProtocolGetsOneLine(t *testing.T) {
	for first, want := range map[string]string{
		"GET /metrics HTTP/1.1\r\n\r\n":         "HTTP request",
		"\x16\x03\x01\x02\x00":                  "began with TLS",
		"SSH-2.0-x\r\n":                         "another protocol",
		"\x00\x00\x00\x04":                      "another protocol",
		"\x00\x00\x00\x01\x1b[31m is no option": "another protocol",
	} {
		r := newRig(t, Limits{}, ExportConfig{})
		p := connect(t, r.listen("tcp", nil))
		p.get(18)
		p.put([]byte(first))
		p.expectClosed()
		if r.log.count("") != 1 || r.log.count(want) != 1 || r.log.count("127.0.0.1") != 1 {
			t.Errorf("%q is logged as %q", first, r.log.lines)
		}
	}
}

func (p *peer) startTLS(config *tls.Config) *peer {
	p.t.Helper()
	p.ask(nbdproto.OptStartTLS, nil, nbdproto.RepAck)
	return &peer{tls.Client(p.Conn, config), p.t}
}

func TestTLS(t *testing.T) {
	r, certs := newRig(t, Limits{}, ExportConfig{}), newCerts(t)
	addr := r.listen("tcp", certs.load(t, "server"))

	p := dial(t, addr)
	for _, option := range []uint32{nbdproto.OptList, nbdproto.OptInfo, nbdproto.OptGo, nbdproto.OptStructured, nbdproto.OptListMeta, 4711} {
		if replies := p.ask(option, infoData("disk"), nbdproto.RepTLSRequired); len(replies) != 1 {
			t.Errorf("option %d reveals %q", option, replies)
		}
	}
	p = p.startTLS(certs.load(t, "client"))
	p.ask(nbdproto.OptStartTLS, nil, nbdproto.RepInvalid)
	p.enter("disk").roundTrip(512, 512, 1)
	p.roundTrip(0, rigSize, 2)

	p = dial(t, addr)
	p.put(optionBytes(nbdproto.OptExportName, []byte("disk")))
	p.expectClosed()
	r.awaitLog("requires TLS")

	for i, certificates := range [][]tls.Certificate{nil, newCerts(t).load(t, "client").Certificates} {
		config := certs.load(t, "client")
		config.Certificates = certificates
		dial(t, addr).startTLS(config).expectClosed()
		eventually(t, "the failure is logged", func() bool { return r.log.count("TLS failed") == i+1 })
	}
}

func TestTLSNeedsAnAuthority(t *testing.T) {
	certs := newCerts(t)
	config := certs.load(t, "server")
	config.ClientCAs = nil
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	if err := NewServer(Config{}).ServeTLS(l, config); err == nil || !strings.Contains(err.Error(), "ClientCAs") {
		t.Errorf("got %v", err)
	}
	if _, err := LoadTLS(certs.path("server-cert"), certs.path("server-key"), certs.path("ca-key")); err == nil {
		t.Error("a key was taken for the authority")
	}
}
