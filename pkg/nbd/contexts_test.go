package nbd

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// tracked is a device with dirty bitmaps.
type tracked struct {
	*memory
	bitmaps []DirtyBitmap
}

func (d tracked) DirtyBitmaps() []DirtyBitmap { return d.bitmaps }

// stripes is a bitmap in which every other stripe of that width is dirty, from the first on.
func stripes(name string, width int64) DirtyBitmap {
	return DirtyBitmap{Name: name, Extent: func(offset, _ int64) (int64, bool, error) {
		return width - offset%width, offset/width%2 == 0, nil
	}}
}

func trackedRig(t *testing.T, bitmaps ...DirtyBitmap) *peer {
	r := newEmptyRig(t, Limits{})
	_, err := AddExport(r.server, ExportConfig{Name: "disk", Size: rigSize}, tracked{newMemory(rigSize), bitmaps})
	check(t, err)
	p := dial(t, r.addr)
	p.ask(nbdproto.OptStructured, nil, nbdproto.RepAck)
	return p
}

// contextNames returns the contexts that the server answers to an option with.
func (p *peer) contextNames(option uint32, queries ...string) string {
	p.t.Helper()
	replies := p.ask(option, metaData("disk", queries...), nbdproto.RepAck)
	var names []string
	for _, reply := range replies[:len(replies)-1] {
		names = append(names, strings.TrimPrefix(reply[4:], nbdproto.BitmapPrefix))
	}
	return strings.Join(names, " ")
}

// statusChunks returns the payloads of a reply's chunks.
func (p *peer) statusChunks() (payloads [][]byte) {
	p.t.Helper()
	for {
		head := p.get(20)
		if be.Uint32(head) != nbdproto.MagicChunk || be.Uint16(head[6:]) != nbdproto.ChunkStatus {
			p.t.Fatalf("not a status chunk: %x", head)
		}
		payloads = append(payloads, p.get(int(be.Uint32(head[16:]))))
		if be.Uint16(head[4:]) == nbdproto.ChunkFlagDone {
			return payloads
		}
	}
}

func TestQueriesForBitmaps(t *testing.T) {
	p := trackedRig(t, stripes("mon", 512), stripes("monday", 512))
	for _, c := range []struct {
		option  uint32
		queries []string
		want    string
	}{
		{nbdproto.OptListMeta, nil, "base:allocation mon monday"},
		{nbdproto.OptListMeta, []string{"base:"}, "base:allocation"},
		{nbdproto.OptListMeta, []string{"qemu:"}, "mon monday"},
		{nbdproto.OptListMeta, []string{nbdproto.BitmapPrefix, "qemu:"}, "mon monday"},
		{nbdproto.OptListMeta, []string{nbdproto.BitmapPrefix + "mon"}, "mon"},
		{nbdproto.OptListMeta, []string{"", "qemu", "qemu:allocation-depth", nbdproto.BitmapPrefix + "m"}, ""},
		{nbdproto.OptSetMeta, nil, ""},
		{nbdproto.OptSetMeta, []string{"base:", "qemu:", nbdproto.BitmapPrefix}, ""},
		{nbdproto.OptSetMeta, []string{nbdproto.BitmapPrefix + "mon", nbdproto.BitmapPrefix + "mon", nbdproto.BitmapPrefix + "sun"}, "mon"},
	} {
		if got := p.contextNames(c.option, c.queries...); got != c.want {
			t.Errorf("option %d with %q: got %q, want %q", c.option, c.queries, got, c.want)
		}
	}
}

func TestEachContextGetsAChunk(t *testing.T) {
	p := trackedRig(t, stripes("mon", 1024), stripes("tue", 512), stripes("wed", 2048))
	p.contextNames(nbdproto.OptSetMeta, nbdproto.BitmapPrefix+"wed", nbdproto.AllocationContext, nbdproto.BitmapPrefix+"mon")
	p.enter("disk")
	for flags, want := range map[uint16][][]byte{
		0:                   {words(1, 2048, 3), words(2, 512, 1, 1024, 0, 512, 1), words(3, 1536, 1, 512, 0)},
		nbdproto.CmdFlagOne: {words(1, 2048, 3), words(2, 512, 1), words(3, 1536, 1)},
	} {
		p.send(header{kind: nbdproto.CmdStatus, flags: flags, offset: 512, length: 2048}, 0)
		if got := p.statusChunks(); !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("with flags %d: got %x, want %x", flags, got, want)
		}
	}
}

func TestManyContextsShareOneBound(t *testing.T) {
	var bitmaps []DirtyBitmap
	var queries []string
	for i := range 256 {
		bitmaps = append(bitmaps, stripes(fmt.Sprint(i), 512))
		queries = append(queries, nbdproto.BitmapPrefix+fmt.Sprint(i))
	}
	p := trackedRig(t, bitmaps...)
	p.contextNames(nbdproto.OptSetMeta, queries...)
	p.enter("disk").send(header{kind: nbdproto.CmdStatus, length: rigSize}, 0)
	chunks := p.statusChunks()
	size := len(slices.Concat(chunks...))
	if len(chunks) != 256 || size != 256*4+maxExtents*extentSize {
		t.Errorf("got %d chunks with %d bytes", len(chunks), size)
	}
}

func TestABitmapThatFailsFailsTheWholeReply(t *testing.T) {
	for _, extent := range []func(int64, int64) (int64, bool, error){
		func(int64, int64) (int64, bool, error) { return 512, false, errors.New("gone") },
		func(int64, int64) (int64, bool, error) { return 0, false, nil },
	} {
		p := trackedRig(t, DirtyBitmap{Name: "mon", Extent: extent})
		p.contextNames(nbdproto.OptSetMeta, nbdproto.AllocationContext, nbdproto.BitmapPrefix+"mon")
		p.enter("disk").send(header{kind: nbdproto.CmdStatus, length: 512}, 0)
		p.expectChunk(nbdproto.ChunkError, []byte{0, 0, 0, 5, 0, 0})
	}
}
