// Package bitmap provides sparse bitmaps and their encoding. A bitmap is a table
// of pages, and a page that is all clear or all set holds no words. The package
// knows nothing of what the bits stand for, or of where they are sent or kept.
//
// Ranges are [from, to), and are clipped to the bitmap's length.
package bitmap

import (
	"fmt"
	"math/bits"
	"slices"
)

// MaxLen is the greatest length of a bitmap.
const MaxLen = 1 << 29

// Bitmap is a sequence of bits. It is not safe for concurrent use.
type Bitmap struct {
	n     int64
	count int64
	stamp uint64
	pages []page   // reaches only as far as bits have ever been set
	spare []uint64 // kept so that a page that keeps emptying and filling does not allocate each time
}

// New returns n clear bits. It panics unless n is between 0 and [MaxLen].
func New(n int64) *Bitmap {
	checkLen(n)
	return &Bitmap{n: n}
}

func checkLen(n int64) {
	if n < 0 || n > MaxLen {
		panic(fmt.Sprintf("bitmap: length %d is not between 0 and %d", n, MaxLen))
	}
}

// Len returns the number of bits.
func (b *Bitmap) Len() int64 { return b.n }

// Count returns the number of set bits, in constant time.
func (b *Bitmap) Count() int64 { return b.count }

// Grow makes the length at least n. New bits are clear. It panics above [MaxLen].
func (b *Bitmap) Grow(n int64) {
	if n <= b.n {
		return
	}
	checkLen(n)
	last := b.n / PageBits
	if last < int64(len(b.pages)) && b.pages[last].count > 0 {
		p := &b.pages[last]
		b.unpack(last)
		size := wordsFor(min(PageBits, n-last*PageBits))
		p.words = append(p.words, make([]uint64, size-int64(len(p.words)))...)
	}
	b.n = n
}

// Get reports whether bit i exists and is set.
func (b *Bitmap) Get(i int64) bool {
	if i < 0 || i >= b.end() {
		return false
	}
	p := &b.pages[i/PageBits]
	if p.words == nil {
		return p.count > 0
	}
	return p.words[i%PageBits/64]>>(i%64)&1 != 0
}

// Set sets a range, and reports whether that changed anything.
func (b *Bitmap) Set(from, to int64) bool { return b.assign(from, min(to, b.n), true) }

// Clear clears a range, and reports whether that changed anything.
func (b *Bitmap) Clear(from, to int64) bool { return b.assign(from, min(to, b.end()), false) }

// Any reports whether a bit of the range is set.
func (b *Bitmap) Any(from, to int64) bool {
	to = min(to, b.end())
	return b.count > 0 && b.find(from, to, true) < to
}

// NextSet returns the first set bit at or after i, or Len if there is none.
func (b *Bitmap) NextSet(i int64) int64 {
	if b.count == 0 {
		return b.n
	}
	end := b.end()
	if next := b.find(i, end, true); next < end {
		return next
	}
	return b.n
}

// NextClear returns the first clear bit at or after i, or Len if there is none.
func (b *Bitmap) NextClear(i int64) int64 {
	if end := b.end(); i < end {
		return b.find(i, end, false)
	}
	return min(max(i, 0), b.n)
}

// Or sets every bit that is set in other. The lengths may differ.
func (b *Bitmap) Or(other *Bitmap) {
	if other == b {
		return
	}
	for i, p := range other.pages {
		start := int64(i) * PageBits
		if p.words != nil {
			b.OrWords(start/64, p.words)
		} else if p.count > 0 {
			b.Set(start, start+p.count)
		}
	}
}

// Clone returns an independent copy, with the same stamps.
func (b *Bitmap) Clone() *Bitmap {
	c := &Bitmap{n: b.n, count: b.count, stamp: b.stamp, pages: slices.Clone(b.pages)}
	for i := range c.pages {
		c.pages[i].words = slices.Clone(c.pages[i].words)
	}
	return c
}

// end is where the page table stops. All bits from there on are clear.
func (b *Bitmap) end() int64 { return min(b.n, int64(len(b.pages))*PageBits) }

func (b *Bitmap) assign(from, to int64, set bool) bool {
	before := b.stamp
	from = max(from, 0)
	if from < to {
		b.extendTo((to - 1) / PageBits) // in one step, not page by page
	}
	for from < to {
		i := from / PageBits
		start := i * PageBits
		size := b.pageLen(i)
		lo, hi := from-start, min(to-start, size)
		from = start + hi

		var goal int64
		if set {
			goal = size
		}
		p := &b.pages[i]
		switch {
		case p.count == goal:
		case hi-lo == size:
			b.account(i, goal-p.count)
		default:
			delta := assignWords(b.unpack(i), lo, hi, set)
			b.account(i, delta)
		}
	}
	return b.stamp != before
}

// find returns the first bit in [from, to) that has the given value, or to,
// which must not lie beyond b.end().
func (b *Bitmap) find(from, to int64, set bool) int64 {
	var flip uint64
	if !set {
		flip = ^flip
	}
	for from = max(from, 0); from < to; {
		start := from / PageBits * PageBits
		p := &b.pages[from/PageBits]
		stop := min(to, start+PageBits)
		if p.words == nil {
			if (p.count > 0) == set {
				return from
			}
			from = stop
		}
		for ; from < stop; from = from&^63 + 64 {
			if w := (p.words[(from-start)/64] ^ flip) >> (from % 64); w != 0 {
				return min(to, from+int64(bits.TrailingZeros64(w)))
			}
		}
	}
	return to
}
