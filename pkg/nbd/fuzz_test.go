package nbd

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// script is a connection that delivers fixed input in pieces, and keeps the output.
type script struct {
	net.Conn
	in     io.Reader
	piece  int
	out    bytes.Buffer
	closed chan struct{}
}

func (s *script) Read(p []byte) (int, error)      { return s.in.Read(p[:min(len(p), s.piece)]) }
func (s *script) Write(p []byte) (int, error)     { return s.out.Write(p) }
func (s *script) SetDeadline(time.Time) error     { return nil }
func (s *script) SetReadDeadline(time.Time) error { return nil }
func (s *script) RemoteAddr() net.Addr            { return nil }

func (s *script) Close() error {
	select {
	case s.closed <- struct{}{}:
	default:
	}
	return nil
}

const fuzzSize = 64 << 10

// strict fails the test if a request breaks what [Device] promises.
type strict struct {
	*memory
	t *testing.T
}

func (s strict) DirtyBitmaps() []DirtyBitmap {
	extent := func(offset, limit int64) (int64, bool, error) {
		if offset < 0 || limit <= 0 || offset+limit > fuzzSize || (offset|limit)%512 != 0 {
			s.t.Errorf("a bitmap was asked for %d bytes at %d", limit, offset)
		}
		return 512, offset%1024 == 0, nil
	}
	return []DirtyBitmap{{Name: "mon", Extent: extent}, {Name: "tue", Extent: extent}}
}

func (s strict) Submit(r *testRequest, b *sched.Batch) {
	payload := r.Op == OpRead || r.Op == OpWrite
	if r.Offset < 0 || r.Offset+r.Length > fuzzSize || (r.Offset|r.Length)%512 != 0 ||
		(r.Length <= 0) != (r.Op == OpFlush) || payload && len(r.Data) != int(r.Length) || !payload && r.Data != nil {
		s.t.Errorf("the device got op %d at %d, length %d, with %d bytes", r.Op, r.Offset, r.Length, len(r.Data))
	}
	s.memory.Submit(r, b)
}

// play serves one scripted connection to its end, and returns what followed the greeting.
func play(t *testing.T, input []byte, piece uint8) []byte {
	r := &rig{t: t, server: NewServer(Config{Limits: Limits{Requests: 4}})}
	_, err := AddExport(r.server, ExportConfig{Name: "disk", Size: fuzzSize}, strict{newMemory(fuzzSize), t})
	check(t, err)
	s := &script{in: bytes.NewReader(input), piece: 1 + int(piece)*int(piece), closed: make(chan struct{}, 1)}
	r.server.greet(s, nil)
	select {
	case <-s.closed:
	case <-patient(t).Done():
		t.Fatal("the connection hangs")
	}
	check(t, r.server.Shutdown(patient(t)))
	if charged, lent := r.inFlight(); charged != 0 || lent != 0 {
		t.Errorf("%d bytes stay charged and %d lent", charged, lent)
	}
	return s.out.Bytes()[18:]
}

func FuzzHandshake(f *testing.F) {
	for _, options := range [][]byte{
		optionBytes(nbdproto.OptExportName, []byte("disk")),
		slices.Concat(optionBytes(nbdproto.OptList, nil), optionBytes(nbdproto.OptStartTLS, nil), optionBytes(nbdproto.OptAbort, nil)),
		slices.Concat(optionBytes(nbdproto.OptInfo, infoData("", nbdproto.InfoName)), optionBytes(nbdproto.OptGo, infoData("disk", nbdproto.InfoBlockSize)), reads(1, 512)),
		slices.Concat(optionBytes(nbdproto.OptStructured, nil), optionBytes(nbdproto.OptListMeta, metaData("disk", "base:")),
			optionBytes(nbdproto.OptSetMeta, metaData("disk", nbdproto.AllocationContext, "x:y"))),
		slices.Concat(optionBytes(nbdproto.OptStructured, nil), optionBytes(nbdproto.OptListMeta, metaData("disk", "qemu:", nbdproto.BitmapPrefix)),
			optionBytes(nbdproto.OptSetMeta, metaData("", nbdproto.BitmapPrefix+"tue", nbdproto.BitmapPrefix, nbdproto.BitmapPrefix+"tue")),
			optionBytes(nbdproto.OptGo, infoData("disk")), header{kind: nbdproto.CmdStatus, length: fuzzSize}.bytes()),
		append(be.AppendUint64(nil, nbdproto.MagicOption), words(nbdproto.OptGo, 1<<32-1)...),
	} {
		f.Add(append(words(3), options...), uint8(3))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), uint8(255))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		out := play(t, input, piece)
		for len(out) >= 20 && be.Uint64(out) == nbdproto.MagicOptionReply {
			option, kind := be.Uint32(out[8:]), be.Uint32(out[12:])
			if out = out[20+be.Uint32(out[16:]):]; option == nbdproto.OptGo && kind == nbdproto.RepAck {
				return
			}
		}
		if len(out) > 0 && be.Uint64(out) != fuzzSize {
			t.Errorf("neither an option's reply nor the export: %.40x", out)
		}
	})
}

func FuzzRequests(f *testing.F) {
	for kind := range uint16(9) {
		h := header{kind: kind, flags: kind % 2, offset: 512, length: 1024}
		f.Add(slices.Concat(h.bytes(), pattern(1, int(h.payload())), reads(6, 4096)), uint8(kind*30))
	}
	f.Add(header{kind: nbdproto.CmdWrite, offset: 1<<64 - 512, length: 1<<32 - 512}.bytes(), uint8(0))
	handshake := slices.Concat(words(3), optionBytes(nbdproto.OptStructured, nil),
		optionBytes(nbdproto.OptSetMeta, metaData("disk", nbdproto.AllocationContext, nbdproto.BitmapPrefix+"mon", nbdproto.BitmapPrefix+"tue")), optionBytes(nbdproto.OptGo, infoData("disk")))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		out := play(t, slices.Concat(handshake, input), piece)
		unanswered, orderly := wholeRequests(input)
		for len(out) > 0 {
			switch be.Uint32(out) {
			case nbdproto.MagicOptionReply >> 32:
				out = out[20+be.Uint32(out[16:]):]
			case nbdproto.MagicSimple:
				unanswered[be.Uint64(out[8:])]--
				out = out[16:]
			case nbdproto.MagicChunk:
				if be.Uint16(out[4:])&nbdproto.ChunkFlagDone != 0 {
					unanswered[be.Uint64(out[8:])]--
				}
				out = out[20+be.Uint32(out[16:]):]
			default:
				t.Fatalf("not a reply: %.40x", out)
			}
		}
		for cookie, n := range unanswered {
			if n < 0 || n > 0 && orderly {
				t.Errorf("cookie %d has %d more requests than replies", cookie, n)
			}
		}
	})
}

// wholeRequests counts the requests by cookie, and reports whether all must be answered.
func wholeRequests(input []byte) (counts map[uint64]int, orderly bool) {
	counts = map[uint64]int{}
	for len(input) >= requestSize {
		h, ok := parseHeader(input)
		if !ok || h.kind == nbdproto.CmdDisc || h.payload() > int64(len(input)-requestSize) {
			return counts, ok
		}
		counts[h.cookie]++
		input = input[requestSize+h.payload():]
	}
	return counts, true
}
