package bitmap

import (
	"iter"
	"math/bits"
)

// PageBits is the number of bits in a page. It leaves 16 bytes in every 512
// free, so that a page and its checksums can be stored in 4 KiB.
const PageBits = pageWords * 64

const pageWords = 496

type page struct {
	words []uint64 // nil if all clear or all set; bits beyond the length are clear
	count int64
	stamp uint64
}

// Stamp returns a number that rises with every change.
func (b *Bitmap) Stamp() uint64 { return b.stamp }

// Changed yields, in order, the numbers of the pages that have changed since
// [Bitmap.Stamp] returned since.
func (b *Bitmap) Changed(since uint64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if since >= b.stamp {
			return
		}
		for i := range b.pages {
			if b.pages[i].stamp <= since {
				continue
			}
			if !yield(int64(i)) {
				return
			}
		}
	}
}

// Page returns the number of set bits in page i and, unless they are none or all
// that it has, its words, lowest bit first. The words are lent for reading until
// the next change.
func (b *Bitmap) Page(i int64) (count int64, words []uint64) {
	if i < 0 || i >= int64(len(b.pages)) {
		return 0, nil
	}
	return b.pages[i].count, b.pages[i].words
}

// OrWords sets the bits that are set in words, the first of which stands for the
// bits from 64*at on. Bits outside the bitmap are ignored.
func (b *Bitmap) OrWords(at int64, words []uint64) {
	if at < 0 {
		if at+int64(len(words)) <= 0 {
			return
		}
		words = words[-at:]
		at = 0
	}
	for len(words) > 0 && at < wordsFor(b.n) {
		i, first := at/pageWords, at%pageWords
		size := b.pageLen(i)
		n := min(int64(len(words)), wordsFor(size)-first)
		b.extendTo(i)
		if b.pages[i].count < size {
			dst := b.unpack(i)
			added := 0
			for k, w := range words[:n] {
				j := first + int64(k)
				w &= lowBits(size-j*64) &^ dst[j]
				dst[j] |= w
				added += bits.OnesCount64(w)
			}
			b.account(i, int64(added))
		}
		at += n
		words = words[n:]
	}
}

func (b *Bitmap) pageLen(i int64) int64 { return min(PageBits, b.n-i*PageBits) }

// extendTo makes the table reach page i.
func (b *Bitmap) extendTo(i int64) {
	if short := i + 1 - int64(len(b.pages)); short > 0 {
		b.pages = append(b.pages, make([]page, short)...)
	}
}

// unpack gives page i words, if it has none.
func (b *Bitmap) unpack(i int64) []uint64 {
	p := &b.pages[i]
	if p.words == nil {
		if n := wordsFor(b.pageLen(i)); n <= int64(cap(b.spare)) {
			p.words = b.spare[:n]
			b.spare = nil
			clear(p.words)
		} else {
			p.words = make([]uint64, n)
		}
		assignWords(p.words, 0, p.count, true)
	}
	return p.words
}

// account notes that page i has gained delta bits, and drops words that it no
// longer needs.
func (b *Bitmap) account(i, delta int64) {
	p := &b.pages[i]
	if delta != 0 {
		b.stamp++
		b.count += delta
		p.count += delta
		p.stamp = b.stamp
	}
	if p.words != nil && (p.count == 0 || p.count == b.pageLen(i)) {
		b.spare = p.words
		p.words = nil
	}
}

// assignWords returns the change in the number of set bits.
func assignWords(words []uint64, from, to int64, set bool) int64 {
	delta := 0
	for ; from < to; from = from&^63 + 64 {
		mask := lowBits(to-from) << (from % 64)
		w := &words[from/64]
		if set {
			delta += bits.OnesCount64(mask &^ *w)
			*w |= mask
		} else {
			delta -= bits.OnesCount64(mask & *w)
			*w &^= mask
		}
	}
	return int64(delta)
}

// lowBits returns a word with the lowest n bits set, or all from 64 on.
func lowBits(n int64) uint64 { return 1<<uint64(n) - 1 }

func wordsFor(bits int64) int64 { return (bits + 63) / 64 }
