package tcp

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// golden returns a recording of version 1. Deployed peers send these bytes, so
// the file is never regenerated.
func golden(t testing.TB, name string) []byte {
	text, err := os.ReadFile("../../testdata/wire-v1.txt")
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

func tcpFrame(f transport.Frame) []byte {
	head := transport.AppendFrame(make([]byte, SumsLen), &f)
	SealHead(head, f.Data)
	return append(head, f.Data...)
}

// collector is a sink that keeps copies.
type collector struct{ frames []transport.Frame }

func (*collector) Drained() {}

func (c *collector) Receive(f transport.Frame) error {
	f.Header, f.Data = bytes.Clone(f.Header), bytes.Clone(f.Data)
	if f.Buf != nil {
		f.Buf.Drop()
		f.Buf = nil
	}
	c.frames = append(c.frames, f)
	return nil
}

// readFrames parses a stream until it has n frames, or ends.
func readFrames(from io.Reader, g transport.Geometry, n int) ([]transport.Frame, error) {
	var r reader
	r.init(g, &writer{borrowed: make([]atomic.Bool, g.Slots)})
	return collect(&r, from, n)
}

func collect(r *reader, from io.Reader, n int) ([]transport.Frame, error) {
	var c collector
	r.attach(&c)
	defer r.close()
	for len(c.frames) < n {
		got, err := from.Read(r.space())
		r.extend(got)
		if bad := r.consume(); bad != nil {
			return c.frames, bad
		} else if err != nil {
			return c.frames, err
		}
	}
	return c.frames, nil
}

var goldenFrames = map[string]transport.Frame{
	"request":      {Kind: transport.KindRequest, Slot: 3, Seq: 0x0102030405, Header: []byte("write"), Data: []byte("123456789")},
	"void-request": {Kind: transport.KindRequest, Flags: transport.FlagMoved | transport.FlagVoid, Slot: 39, Seq: 6},
	"reply":        {Kind: transport.KindReply, Slot: 3, Seq: 0x0102030405, Header: []byte("ok"), Data: []byte("abc")},
	"ping":         {Kind: transport.KindPing, Flags: transport.FlagAllAnswered, Seq: 7},
	"pong":         {Kind: transport.KindPong, Seq: 7},
}

func receiverOf(f transport.Frame) transport.Geometry {
	return transport.Geometry{Server: f.Kind == transport.KindRequest || f.Kind == transport.KindPing, Slots: 40, MaxData: 4096}
}

func sameFrame(a, b transport.Frame) bool { return bytes.Equal(tcpFrame(a), tcpFrame(b)) }

func TestGoldenFrames(t *testing.T) {
	for name, want := range goldenFrames {
		wire := golden(t, name)
		got, err := readFrames(bytes.NewReader(wire), receiverOf(want), 1)
		must(t, err)
		if !sameFrame(got[0], want) || !bytes.Equal(tcpFrame(want), wire) {
			t.Errorf("%s: read %+v, want %+v; wrote %x", name, got[0], want, tcpFrame(want))
		}
	}
}

func TestEveryFlippedBitIsCaught(t *testing.T) {
	for _, name := range []string{"request", "reply"} {
		wire := append(golden(t, name), make([]byte, 256)...)
		for bit := range 8 * (len(wire) - 256) {
			wire[bit/8] ^= 1 << (bit % 8)
			if got, err := readFrames(bytes.NewReader(wire), receiverOf(goldenFrames[name]), 1); len(got) > 0 || !errors.Is(err, errChecksum) {
				t.Fatalf("%s, bit %d: %v, %v", name, bit, got, err)
			}
			wire[bit/8] ^= 1 << (bit % 8)
		}
	}
}

// The fuzzer cannot guess checksums, so the input is frames without them. What
// comes out must not depend on how the stream is cut into reads.
func FuzzFrames(f *testing.F) {
	for name, fr := range goldenFrames {
		f.Add(bytes.Repeat(golden(f, name)[SumsLen:], 2), receiverOf(fr).Server)
	}
	f.Fuzz(func(t *testing.T, input []byte, server bool) {
		g := transport.Geometry{Server: server, Slots: 40, MaxData: 4096}
		var wire []byte
		var want []transport.Frame
		for len(input) >= transport.PrefixLen && len(input) >= transport.FrameHeadLen(input) {
			fr, size, err := transport.ParseFrame(input, g)
			head, rest := append(make([]byte, SumsLen), input[:transport.FrameHeadLen(input)]...), input[transport.FrameHeadLen(input):]
			fr.Data, input = rest[:min(size, len(rest))], rest[min(size, len(rest)):]
			SealHead(head, fr.Data)
			if wire = slices.Concat(wire, head, fr.Data); err != nil || len(fr.Data) < size {
				break
			}
			if fr.Slot >= g.Slots || size > g.MaxData || len(fr.Header) > transport.MaxHeader {
				t.Fatalf("accepted %+v", fr)
			}
			want = append(want, fr)
		}
		for _, r := range []io.Reader{bytes.NewReader(wire), iotest.OneByteReader(bytes.NewReader(wire))} {
			if got, _ := readFrames(r, g, math.MaxInt); !slices.EqualFunc(got, want, sameFrame) {
				t.Fatalf("read %+v, want %+v", got, want)
			}
		}
	})
}
