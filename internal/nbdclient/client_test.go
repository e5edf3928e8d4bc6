package nbdclient

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestParseURI(t *testing.T) {
	for text, want := range map[string]URI{
		"nbd://host":                      {network: "tcp", address: "host:10809", serverName: "host"},
		"nbd://[::1]:9/a@b":               {network: "tcp", address: "[::1]:9", export: "a@b", serverName: "::1"},
		"nbd://host//a%20b/":              {network: "tcp", address: "host:10809", export: "/a b/", serverName: "host"},
		"nbd+unix:///vol?socket=/a+b%26c": {network: "unix", address: "/a+b&c", export: "vol", serverName: "localhost"},
		"nbds://host/vol?tls-certificates=/d&tls-hostname=other": {
			network: "tcp", address: "host:10809", export: "vol", secure: true, certificates: "/d", serverName: "other",
		},
	} {
		got, err := ParseURI(text)
		if err != nil || got != want || !IsURI(text) {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"nbd://", "nbd:unix:/a", "nbd:host:9", "tcp://host", "nbd+vsock://1", "nbd://host:port", "nbd://user@host", "nbd://host/a#b",
		"nbd://host?socket=/a", "nbd+unix:///vol", "nbd+unix://vol?socket=/a", "nbd+unix:///?socket=%zz",
		"nbd://host?tls-certificates=/d", "nbds://host?tls-verify-peer=false",
	} {
		if _, err := ParseURI(text); err == nil || !IsURI(text) {
			t.Errorf("%s is taken for a URI or a path", text)
		}
	}
	for _, path := range []string{"nbd", "nbd.img", "/dev/nbd0", "./nbd://a", "backup-12:00.img"} {
		if IsURI(path) {
			t.Errorf("%s is not taken for a path", path)
		}
	}
}

func u16(n uint16) []byte { return be.AppendUint16(nil, n) }
func u32(n uint32) []byte { return be.AppendUint32(nil, n) }
func u64(n uint64) []byte { return be.AppendUint64(nil, n) }

func optionReply(option, kind uint32, body ...[]byte) []byte {
	return appendText(slices.Concat(u64(nbdproto.MagicOptionReply), u32(option), u32(kind)), string(slices.Concat(body...)))
}

// chunk is for a connection's first request.
func chunk(flags, kind uint16, body ...[]byte) []byte {
	return appendText(slices.Concat(u32(nbdproto.MagicChunk), u16(flags), u16(kind), u64(1)), string(slices.Concat(body...)))
}

// connect returns a client of a server that answers one request with the given bytes, and hangs up.
func connect(t testing.TB, answer []byte) *Conn {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		_, _ = theirs.Write(slices.Concat(u64(nbdproto.MagicGreeting), u64(nbdproto.MagicOption), u16(nbdproto.FlagFixedNewstyle)))
		_, _ = io.CopyN(io.Discard, theirs, 4)
		for _, reply := range [][]byte{
			optionReply(nbdproto.OptStructured, nbdproto.RepAck),
			slices.Concat(optionReply(nbdproto.OptSetMeta, nbdproto.RepMeta, u32(7), []byte(Allocation)), optionReply(nbdproto.OptSetMeta, nbdproto.RepAck)),
			slices.Concat(optionReply(nbdproto.OptGo, nbdproto.RepInfo, u16(nbdproto.InfoExport), u64(1000), u16(0)), optionReply(nbdproto.OptGo, nbdproto.RepAck)),
		} {
			_, _ = theirs.Read(make([]byte, 100))
			_, _ = theirs.Write(reply)
		}
		_ = binary.Read(theirs, be, new(requestHeader))
		_, _ = theirs.Write(answer)
	}()
	c, err := Connect(t.Context(), ours, Options{Context: Allocation})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

const done = nbdproto.ChunkFlagDone

var goodRead = slices.Concat(chunk(0, nbdproto.ChunkData, u64(102), []byte("cd")), chunk(0, nbdproto.ChunkHole, u64(100), u32(2)), chunk(done, nbdproto.ChunkNone))

func TestAReadComesInAnyOrder(t *testing.T) {
	p := []byte("....")
	_, err := connect(t, goodRead).ReadAt(p, 100)
	if err != nil || string(p) != "\x00\x00cd" {
		t.Errorf("read %q, %v", p, err)
	}
}

func TestABadAnswerFailsARead(t *testing.T) {
	for _, test := range []struct {
		answer []byte
		want   string
	}{
		{nil, "connection is lost"},
		{[]byte("HTTP/1.1"), "no reply"},
		{slices.Concat(u32(nbdproto.MagicSimple), u32(0), u64(1), []byte("abc")), "unexpected EOF"},
		{slices.Concat(u32(nbdproto.MagicSimple), u32(0), u64(2)), "was not made"},
		{chunk(done, nbdproto.ChunkData, u64(100), []byte("abc")), "incomplete"},
		{chunk(done, nbdproto.ChunkData, u64(99), []byte("abcd")), "outside its read"},
		{chunk(done, nbdproto.ChunkData, u64(101), []byte("abcd")), "outside its read"},
		{chunk(done, nbdproto.ChunkHole, u64(100), u32(1<<31)), "outside its read"},
		{chunk(done, nbdproto.ChunkStatus, u32(7), u32(4), u32(0)), "malformed"},
		{chunk(done, nbdproto.ChunkErrorBit+1, u32(uint32(syscall.EIO)), u16(3), []byte("a\nb")), `input/output error ("a\nb")`},
	} {
		_, err := connect(t, test.answer).ReadAt(make([]byte, 4), 100)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestOnlyZerosAreHoles(t *testing.T) {
	c := connect(t, chunk(done, nbdproto.ChunkStatus, u32(7), u32(100), u32(nbdproto.StateHole), u32(5000), u32(nbdproto.StateZero)))
	n, hole, err := c.Extent(0, 1000)
	if n != 100 || hole || err != nil {
		t.Errorf("a hole of unknown content: %d, %t, %v", n, hole, err)
	}
	// The server has hung up, so this comes from its first answer.
	n, hole, err = c.Extent(150, 850)
	if n != 850 || !hole || err != nil {
		t.Errorf("zeros: %d, %t, %v", n, hole, err)
	}
	_, _ = c.WriteAt([]byte("a"), 150)
	if _, _, err := c.Extent(150, 850); err == nil {
		t.Error("an answer from before a write was used after it")
	}
}

func TestARefusalKeepsItsErrno(t *testing.T) {
	err := connect(t, slices.Concat(u32(nbdproto.MagicSimple), u32(uint32(syscall.EPERM)), u64(1))).do(&request{command: nbdproto.CmdFlush})
	if !errors.Is(err, syscall.EPERM) {
		t.Errorf("got %v", err)
	}
}

func FuzzAnswers(f *testing.F) {
	f.Add(goodRead)
	f.Add(chunk(done, nbdproto.ChunkStatus, u32(7), u32(2), u32(nbdproto.StateZero)))
	f.Fuzz(func(t *testing.T, answer []byte) {
		p := []byte("<....>")
		_, _ = connect(t, answer).ReadAt(p[1:5], 100)
		if p[0] != '<' || p[5] != '>' {
			t.Errorf("a read has left its buffer: %q", p)
		}
		n, _, err := connect(t, answer).Extent(100, 4)
		if err == nil && (n < 1 || n > 4) {
			t.Errorf("an extent of %d bytes", n)
		}
	})
}
