package nbd

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// peer is a client that can say anything. Real clients check the constants
// that it shares with the server; see the integration tests.
type peer struct {
	net.Conn
	t testing.TB
}

func connect(t testing.TB, addr net.Addr) *peer {
	t.Helper()
	conn, err := net.Dial(addr.Network(), addr.String())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return &peer{conn, t}
}

func dial(t testing.TB, addr net.Addr) *peer {
	t.Helper()
	return connect(t, addr).greet(nbdproto.FlagFixedNewstyle | nbdproto.FlagNoZeroes)
}

func (p *peer) greet(flags uint32) *peer {
	p.t.Helper()
	if got := string(p.get(18)); got != "NBDMAGICIHAVEOPT\x00\x03" {
		p.t.Fatalf("greeting %q", got)
	}
	p.put(be.AppendUint32(nil, flags))
	return p
}

func (p *peer) put(parts ...[]byte) {
	p.t.Helper()
	_, err := p.Write(bytes.Join(parts, nil))
	check(p.t, err)
}

func (p *peer) get(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(p, b)
	check(p.t, err)
	return b
}

// expectClosed fails if anything but the end of the stream arrives.
func (p *peer) expectClosed() {
	p.t.Helper()
	if n, err := p.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("read %d bytes and %v from a connection that should be closed", n, err)
	}
}

func optionBytes(option uint32, data []byte) []byte {
	b := be.AppendUint32(be.AppendUint64(nil, nbdproto.MagicOption), option)
	return append(be.AppendUint32(b, uint32(len(data))), data...)
}

func counted(s string) []byte { return append(be.AppendUint32(nil, uint32(len(s))), s...) }

func infoData(name string, wanted ...uint16) []byte {
	b := be.AppendUint16(counted(name), uint16(len(wanted)))
	for _, w := range wanted {
		b = be.AppendUint16(b, w)
	}
	return b
}

func metaData(name string, queries ...string) []byte {
	b := be.AppendUint32(counted(name), uint32(len(queries)))
	for _, q := range queries {
		b = append(b, counted(q)...)
	}
	return b
}

// ask sends an option and returns the data of each reply, the last of which must be of kind want.
func (p *peer) ask(option uint32, data []byte, want uint32) (replies []string) {
	p.t.Helper()
	p.put(optionBytes(option, data))
	for {
		head := p.get(20)
		if be.Uint64(head) != nbdproto.MagicOptionReply || be.Uint32(head[8:]) != option {
			p.t.Fatalf("reply %x to option %d", head, option)
		}
		replies = append(replies, string(p.get(int(be.Uint32(head[16:])))))
		if kind := be.Uint32(head[12:]); kind == want {
			return replies
		} else if kind == nbdproto.RepAck || kind>>31 != 0 {
			p.t.Fatalf("option %d ended with %#x %q, want %#x", option, kind, replies, want)
		}
	}
}

func (p *peer) enter(name string) *peer {
	p.t.Helper()
	p.ask(nbdproto.OptGo, infoData(name), nbdproto.RepAck)
	return p
}

func (p *peer) structured(name string) *peer {
	p.t.Helper()
	p.ask(nbdproto.OptStructured, nil, nbdproto.RepAck)
	p.ask(nbdproto.OptSetMeta, metaData(name, nbdproto.AllocationContext), nbdproto.RepAck)
	return p.enter(name)
}

func (h header) bytes() []byte { return h.append(nil) }

// send sends a request, and for a write a payload of fill bytes.
func (p *peer) send(h header, fill byte) {
	p.t.Helper()
	p.put(h.bytes(), pattern(fill, int(h.payload())))
}

// simple reads the header of a simple reply.
func (p *peer) simple() (cookie uint64, code errno) {
	p.t.Helper()
	head := p.get(16)
	if be.Uint32(head) != nbdproto.MagicSimple {
		p.t.Fatalf("not a simple reply: %x", head)
	}
	return be.Uint64(head[8:]), errno(be.Uint32(head[4:]))
}

func (p *peer) expect(cookie uint64, code errno) {
	p.t.Helper()
	if gotCookie, got := p.simple(); gotCookie != cookie || got != code {
		p.t.Fatalf("request %d got error %d, want request %d with error %d", gotCookie, got, cookie, code)
	}
}

func (p *peer) expectChunk(kind uint16, payload []byte) {
	p.t.Helper()
	head := p.get(20)
	got := p.get(int(be.Uint32(head[16:])))
	if be.Uint32(head) != nbdproto.MagicChunk || be.Uint16(head[4:]) != nbdproto.ChunkFlagDone || be.Uint16(head[6:]) != kind || !bytes.Equal(got, payload) {
		p.t.Fatalf("chunk %x with %.64x, want type %d with %.64x", head, got, kind, payload)
	}
}

func (p *peer) roundTrip(offset uint64, length uint32, fill byte) {
	p.t.Helper()
	p.send(header{kind: nbdproto.CmdWrite, cookie: 1, offset: offset, length: length}, fill)
	p.expect(1, 0)
	p.send(header{kind: nbdproto.CmdRead, cookie: 2, offset: offset, length: length}, 0)
	p.expect(2, 0)
	if !bytes.Equal(p.get(int(length)), pattern(fill, int(length))) {
		p.t.Fatalf("%d bytes at %d read back differently", length, offset)
	}
}
