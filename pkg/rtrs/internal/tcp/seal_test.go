package tcp

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

func testRecords() *records { return &records{secret: bytes.Repeat([]byte{7}, secretLen)} }

func sealFrames(t testing.TB, r *records, frames ...transport.Frame) (wire []byte) {
	for _, f := range frames {
		var err error
		wire, err = r.sealFrame(wire, transport.AppendFrame(nil, &f), f.Data)
		must(t, err)
	}
	return wire
}

// readSealed parses a stream until it ends.
func readSealed(from io.Reader, with *records, g transport.Geometry) ([]transport.Frame, error) {
	r := reader{unsealer: &unsealer{records: with}}
	r.init(g, &writer{borrowed: make([]atomic.Bool, g.Slots)})
	return collect(&r, from, math.MaxInt)
}

func TestSealedFramesArriveHoweverTheStreamIsCut(t *testing.T) {
	for name, want := range goldenFrames {
		wire := sealFrames(t, testRecords(), want, want)
		for _, from := range []io.Reader{bytes.NewReader(wire), iotest.OneByteReader(bytes.NewReader(wire))} {
			got, err := readSealed(from, testRecords(), receiverOf(want))
			if !errors.Is(err, io.EOF) || !slices.EqualFunc(got, []transport.Frame{want, want}, sameFrame) {
				t.Errorf("%s: read %+v, %v", name, got, err)
			}
		}
	}
}

// Another implementation of HKDF and AES-GCM has made these bytes from the protocol's page.
func TestSealedFrameAsSpecified(t *testing.T) {
	const want = "195b817771be5fc0360e9e6a9dffada0ac7ae09b100b31429e275af88cd436b7740290ea47b53e201791e5850a5b662582817f755c4bf163758d13040babd780de8cb0"
	if got := hex.EncodeToString(sealFrames(t, testRecords(), goldenFrames["request"])); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Two ends of one release agree on any names, so only this test sees one change.
func TestSealingKeepsTheNamesOfRelease2(t *testing.T) {
	now := []string{sealedProtocol, clientLabel, serverLabel}
	if !slices.Equal(now, []string{"rtrs-sealed-1", "EXPORTER-rtrs-sealed-1-client", "EXPORTER-rtrs-sealed-1-server"}) {
		t.Errorf("the names are now %q", now)
	}
}

func TestEveryFlippedBitOfASealedFrameIsCaught(t *testing.T) {
	for _, name := range []string{"request", "reply"} {
		f := goldenFrames[name]
		frame := sealFrames(t, testRecords(), f)
		for bit := range 8 * len(frame) {
			wire := slices.Concat(frame, make([]byte, 512))
			wire[bit/8] ^= 1 << (bit % 8)
			got, err := readSealed(bytes.NewReader(wire), testRecords(), receiverOf(f))
			if len(got) > 0 || !errors.Is(err, errForged) {
				t.Fatalf("%s, bit %d: %v, %v", name, bit, got, err)
			}
		}
	}
}

func TestSealedFramesCannotBeRepeatedOrDropped(t *testing.T) {
	f := goldenFrames["request"]
	sealer := testRecords()
	first := sealFrames(t, sealer, f)
	second := sealFrames(t, sealer, f)
	third := sealFrames(t, sealer, f)
	for name, wire := range map[string][]byte{"repeated": slices.Concat(first, first), "dropped": slices.Concat(first, third)} {
		got, err := readSealed(bytes.NewReader(wire), testRecords(), receiverOf(f))
		if len(got) != 1 || !errors.Is(err, errForged) {
			t.Errorf("%s: read %d frames, %v", name, len(got), err)
		}
	}
	if bytes.Equal(first[1:20], second[1:20]) {
		t.Error("two records have one nonce")
	}
}

func TestBothEndsChangeTheKeyAtTheSameRecord(t *testing.T) {
	f := goldenFrames["request"]
	nearlyUsedUp := func() *records {
		r := testRecords()
		must(t, r.rekey())
		r.left = 100
		return r
	}
	wire := sealFrames(t, nearlyUsedUp(), f, f, f)
	if got, err := readSealed(bytes.NewReader(wire), nearlyUsedUp(), receiverOf(f)); len(got) != 3 {
		t.Errorf("read %d frames, %v", len(got), err)
	}
	if got, err := readSealed(bytes.NewReader(wire), testRecords(), receiverOf(f)); len(got) != 1 || !errors.Is(err, errForged) {
		t.Errorf("with the old key, read %d frames, %v", len(got), err)
	}
}

// A peer that holds the key can seal anything. The fuzzer chooses the head and the data.
func FuzzSealedFrames(f *testing.F) {
	for _, fr := range goldenFrames {
		f.Add(transport.AppendFrame(nil, &fr), fr.Data, receiverOf(fr).Server)
	}
	f.Fuzz(func(t *testing.T, head, data []byte, server bool) {
		g := transport.Geometry{Server: server, Slots: 40, MaxData: 4096}
		wire, err := testRecords().sealFrame(nil, head, data)
		must(t, err)
		got, _ := readSealed(bytes.NewReader(wire), testRecords(), g)
		for _, fr := range got {
			if fr.Slot >= g.Slots || len(fr.Header) > transport.MaxHeader || len(fr.Data) > 0 && !bytes.Equal(fr.Data, data) {
				t.Fatalf("accepted %+v", fr)
			}
		}
	})
}
