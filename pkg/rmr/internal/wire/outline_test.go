package wire

import (
	"bytes"
	"errors"
	"testing"
)

func TestOutlinesAreCutUp(t *testing.T) {
	of := Range{Offset: 2 * HashBlock, Length: 100*HashBlock + 512}
	encode := func(runs ...Range) (p []byte) {
		for i, r := range runs {
			p = AppendRunHead(p, r.Offset, r.Length)
			p = append(p, bytes.Repeat([]byte{byte(i)}, int(r.Length+HashBlock-1)/HashBlock*HashLen)...)
		}
		return p
	}
	first := Range{3 * HashBlock, 2 * HashBlock}
	last := Range{102 * HashBlock, 512}
	good := encode(first, last)
	o, err := ParseOutline(append(good, "entries"...), 2, of)
	if err != nil {
		t.Fatal(err)
	}
	if o.Runs[0].Range != first || o.Runs[1].Range != last || !bytes.Equal(o.Runs[1].Hashes, bytes.Repeat([]byte{1}, HashLen)) || string(o.Entries) != "entries" {
		t.Errorf("got %+v", o)
	}
	for name, p := range map[string][]byte{
		"cut short":       good[:len(good)-1],
		"a run is absent": encode(first),
		"out of order":    encode(last, first),
		"overlapping":     encode(first, Range{4 * HashBlock, HashBlock}),
		"too early":       encode(Range{HashBlock, HashBlock}, last),
		"too late":        encode(first, Range{102 * HashBlock, HashBlock}),
		"far too late":    encode(first, Range{1<<63 - HashBlock, 2 * HashBlock}),
		"empty":           encode(Range{3 * HashBlock, 0}, last),
		"too long":        encode(Range{3 * HashBlock, MaxPiece + HashBlock}, last),
		"misaligned":      encode(Range{3*HashBlock + 512, HashBlock}, last),
		"part of a block": encode(Range{3 * HashBlock, 512}, last),
	} {
		if _, err := ParseOutline(p, 2, of); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
