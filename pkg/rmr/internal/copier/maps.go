package copier

import (
	"context"
	"errors"
	"fmt"
)

// span is a range of bytes, without its end.
type span struct{ from, to int64 }

func (s span) length() int64 { return s.to - s.from }

// Map reports whether the byte at off is marked, and for how many bytes that stays so: at least 1.
type Map func(off, limit int64) (n int64, marked bool, err error)

func everything(_, limit int64) (int64, bool, error) { return limit, true, nil }

// dataOf marks all but a disk's holes.
func dataOf(disk Source) Map {
	return func(off, limit int64) (int64, bool, error) {
		n, hole, err := disk.Extent(off, limit)
		return n, !hole, err
	}
}

// without marks what m marks and other does not.
func (m Map) without(other Map) Map {
	return func(off, limit int64) (int64, bool, error) {
		n, excluded, err := other(off, limit)
		if err != nil || excluded {
			return n, false, err
		}
		return m(off, min(n, limit))
	}
}

// first returns the start of a range that is all marked or all unmarked. It is made of whole
// blocks, and a block of which a part is marked counts as marked.
func (m Map) first(within span) (s span, marked bool, err error) {
	n, marked, err := m(within.from, within.length())
	if err != nil {
		return s, false, fmt.Errorf("read the map at offset %d: %w", within.from, err)
	}
	if n <= 0 {
		return s, false, fmt.Errorf("the map has an extent of %d bytes at offset %d", n, within.from)
	}
	if n >= within.length() {
		return within, marked, nil
	}
	if marked || n < blockSize {
		marked = true
		n += blockSize - 1
	}
	return span{within.from, min(within.from+n-n%blockSize, within.to)}, marked, nil
}

// errEnough ends a walk early, and without an error.
var errEnough = errors.New("enough")

// each visits consecutive ranges that cover all, which starts at a block.
func (m Map) each(ctx context.Context, all span, visit func(s span, marked bool) error) error {
	for all.length() > 0 {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		s, marked, err := m.first(all)
		if err != nil {
			return err
		}
		err = visit(s, marked)
		if errors.Is(err, errEnough) {
			return nil
		}
		if err != nil {
			return err
		}
		all.from = s.to
	}
	return nil
}

func (m Map) eachMarked(ctx context.Context, all span, visit func(span) error) error {
	return m.each(ctx, all, func(s span, marked bool) error {
		if !marked {
			return nil
		}
		return visit(s)
	})
}

// eachPiece visits what is marked, in ranges of up to pieceSize.
func (m Map) eachPiece(ctx context.Context, all span, visit func(span) error) error {
	return m.eachMarked(ctx, all, func(s span) error {
		for off := s.from; off < s.to; off += pieceSize {
			if err := visit(span{off, min(off+pieceSize, s.to)}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (m Map) firstMarked(ctx context.Context, all span) (first span, found bool, err error) {
	err = m.eachMarked(ctx, all, func(s span) error {
		first = s
		found = true
		return errEnough
	})
	return first, found, err
}

// lastMarked returns the offset of the last marked byte. It bisects, and so reads little of the map.
func (m Map) lastMarked(ctx context.Context, all span) (off int64, found bool, err error) {
	for all.length() > 0 {
		middle := all.from + all.length()/2/blockSize*blockSize
		s, inUpperHalf, err := m.firstMarked(ctx, span{middle, all.to})
		if err != nil {
			return 0, false, err
		}
		if !inUpperHalf {
			all.to = middle
			continue
		}
		off = s.to - 1
		found = true
		all.from = s.to
	}
	return off, found, nil
}

// count returns the number of marked bytes.
func (m Map) count(ctx context.Context, all span) (total int64, err error) {
	err = m.eachMarked(ctx, all, func(s span) error {
		total += s.length()
		return nil
	})
	return total, err
}
