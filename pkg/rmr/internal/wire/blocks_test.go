package wire

import (
	"bytes"
	"errors"
	"testing"
)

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
