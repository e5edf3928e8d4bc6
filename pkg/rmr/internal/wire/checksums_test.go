package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

var recordChecksums = flag.Bool("record-checksums", false, "write testdata/checksums.txt; a released version's file never changes")

const checksumsFile = "testdata/checksums.txt"

// checksumMessages are the messages that checksums have added, or added to.
func checksumMessages() []Message {
	v := view
	v.Alternates = 0b100
	s := state
	s.View = v
	p := health
	p.Sums = Sums{Table: true, Upgraded: 1 << 40, Found: 5, Mended: 3, Listed: 2, Bad: [MaxListedBad]int64{4096, 1 << 45}}
	return []Message{&v, &s, &p, &Upgrade{Check: true}}
}

func encodeChecksumMessages() string {
	var text strings.Builder
	for _, m := range checksumMessages() {
		fmt.Fprintf(&text, "%s %x\n", nameOf(m), Encode(m))
	}
	for _, h := range []Header{{Op: OpBlocks}, {Op: OpSalvage}, {Op: OpSum, Flags: FlagFUA | FlagSkip}, {Op: OpUpgrade}} {
		var p [HeaderLen]byte
		h.Put(&p)
		fmt.Fprintf(&text, "Header %x\n", p)
	}
	for _, v := range []Verdict{Unchecked, Good, Bad, Missing} {
		fmt.Fprintf(&text, "Verdict %x\n", AppendVerdict(nil, v, 0x01020304))
	}
	return text.String()
}

func TestRecordedMessagesAboutChecksums(t *testing.T) {
	now := encodeChecksumMessages()
	if *recordChecksums {
		if err := os.WriteFile(checksumsFile, []byte(now), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(checksumsFile)
	if err != nil || string(recorded) != now {
		t.Fatalf("they are now encoded as\n%s(%v)", now, err)
	}
	lines := strings.Split(string(recorded), "\n")
	for i, want := range checksumMessages() {
		p, err := hex.DecodeString(strings.Fields(lines[i])[1])
		got := blank(want)
		if err := errors.Join(err, Decode(p, got)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestBlocksAreCutUp(t *testing.T) {
	const n = HashBlock + 512
	data := append(make([]byte, HashBlock), bytes.Repeat([]byte{7}, 512)...)
	p := AppendVerdict(AppendVerdict(data, 200, 1), Bad, 2)
	if _, err := ParseBlocks(p[:len(p)-1], n); !errors.Is(err, ErrMalformed) {
		t.Errorf("cut short: %v", err)
	}
	b, err := ParseBlocks(append(p, "entries"...), n)
	if err != nil {
		t.Fatal(err)
	}
	if last, verdict, sum := b.Block(1); !bytes.Equal(last, data[HashBlock:]) || verdict != Bad || sum != 2 || string(b.Entries) != "entries" {
		t.Errorf("%d bytes with the verdict %d and the sum %d, and then %q", len(last), verdict, sum, b.Entries)
	}
	if b.Verdict(0) != Missing {
		t.Error("a verdict that this release does not know is believed")
	}
}
