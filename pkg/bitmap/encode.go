package bitmap

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

// An encoding is a sequence of records in ascending order. Each is a kind byte
// and two unsigned varints, a position and a length.
const (
	kindRun   = 1 // in bits, all of them set
	kindWords = 2 // in words, which follow in little-endian order

	maxRecordHead = 1 + 2*binary.MaxVarintLen32
)

// Encode writes to dst the set bits of the pages that have changed since
// [Bitmap.Stamp] returned since (0 for all), beginning with the page that holds
// bit from. It returns the number of bytes written, and the bit to go on from,
// which is Len when it is done. It always makes progress if dst holds 8 KiB.
func (b *Bitmap) Encode(dst []byte, from int64, since uint64) (n int, next int64) {
	if from >= b.n {
		return 0, b.n
	}
	out := dst[:0:len(dst)]
	for i := max(from, 0) / PageBits; i < int64(len(b.pages)); i++ {
		p := &b.pages[i]
		start := i * PageBits
		if p.count == 0 || p.stamp <= since {
			continue
		}
		asWords := maxRecordHead + 8*len(p.words)
		asRuns := maxRecordHead * countRuns(p.words)
		if cap(out)-len(out) < max(maxRecordHead, min(asWords, asRuns)) {
			return len(out), start
		}
		switch {
		case p.words == nil:
			for b.filledSince(i+1, since) { // full pages that follow share the record
				i++
			}
			out = appendHead(out, kindRun, start, i*PageBits+b.pageLen(i)-start)
		case asRuns < asWords:
			stop := start + b.pageLen(i)
			for lo := b.find(start, stop, true); lo < stop; {
				hi := b.find(lo, stop, false)
				out = appendHead(out, kindRun, lo, hi-lo)
				lo = b.find(hi, stop, true)
			}
		default:
			out = appendHead(out, kindWords, start/64, int64(len(p.words)))
			for _, w := range p.words {
				out = binary.LittleEndian.AppendUint64(out, w)
			}
		}
	}
	return len(out), b.n
}

// filledSince reports whether page i is all set, and has changed since the given stamp.
func (b *Bitmap) filledSince(i int64, since uint64) bool {
	return i < int64(len(b.pages)) && b.pages[i].count == b.pageLen(i) && b.pages[i].stamp > since
}

func countRuns(words []uint64) (n int) {
	var carry uint64
	for _, w := range words {
		n += bits.OnesCount64(w &^ (w<<1 | carry))
		carry = w >> 63
	}
	return n
}

func appendHead(out []byte, kind byte, at, n int64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(append(out, kind), uint64(at)), uint64(n))
}

// Merge sets the bits that one call of [Bitmap.Encode] wrote, as far as they lie
// within Len. If the encoding is malformed, it changes nothing.
func (b *Bitmap) Merge(encoded []byte) error {
	if err := decode(encoded, func(record) {}); err != nil {
		return err
	}
	return decode(encoded, func(r record) {
		if r.words == nil {
			b.Set(r.from, r.to)
			return
		}
		var words [pageWords]uint64
		for i := range len(r.words) / 8 {
			words[i] = binary.LittleEndian.Uint64(r.words[8*i:])
		}
		b.OrWords(r.from/64, words[:len(r.words)/8])
	})
}

type record struct {
	from, to int64
	words    []byte // nil for a run
}

// decode insists on ascending order, which bounds the work that a short input can cause.
func decode(encoded []byte, visit func(record)) error {
	var floor int64
	for rest := encoded; len(rest) > 0; {
		r, size := decodeRecord(rest)
		if size == 0 || r.from < floor || r.to <= r.from || r.to > MaxLen {
			return fmt.Errorf("bitmap: malformed record at byte %d of %d", len(encoded)-len(rest), len(encoded))
		}
		visit(r)
		floor = r.to
		rest = rest[size:]
	}
	return nil
}

// decodeRecord returns a size of 0 if p does not begin with a whole record.
func decodeRecord(p []byte) (r record, size int) {
	var field [2]int64
	size = 1
	for i := range field {
		v, k := binary.Uvarint(p[size:])
		if k <= 0 || v > MaxLen {
			return r, 0
		}
		field[i] = int64(v)
		size += k
	}
	at, n := field[0], field[1]
	switch {
	case p[0] == kindRun:
		return record{from: at, to: at + n}, size
	case p[0] == kindWords && n <= pageWords && 8*int(n) <= len(p)-size:
		end := size + 8*int(n)
		return record{from: 64 * at, to: 64 * (at + n), words: p[size:end]}, end
	}
	return r, 0
}
