package store

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

const (
	maxReadBlocks = 256
	// More unreadable blocks than this are a failed disk, not bad sectors.
	maxUnreadable = 16
)

// Open reads a store. It never writes. Besides the disk's own errors, it returns
// ones that are [ErrNoStore], [ErrDamaged] or [ErrVersion].
//
// It takes what it reads for durable. A caller that goes on to write flushes the
// disk and drops its cache first, in case the last owner died in a commit.
func Open(d Disk) (*Store, error) {
	v, err := readSupers(d)
	switch {
	case err != nil:
		return nil, err
	case v.verdict != nil && v.readErr != nil && !errors.Is(v.verdict, ErrVersion):
		return nil, v.readErr
	case v.verdict != nil:
		return nil, v.verdict
	case v.diskSize < v.super.area.end() && !v.super.inUse:
		return nil, fmt.Errorf("%w: it needs %d bytes and the disk has only %d; was it truncated, or copied in part?",
			ErrDamaged, v.super.area.end(), v.diskSize)
	}
	s := newStore(d, v.super)
	s.first = v.worse
	s.unequal = !v.agree
	if v.diskSize < v.super.area.end() {
		s.loseMaps()
		return s, nil
	}
	l := loader{Store: s, area: v.super.area}
	if err := l.summaries(); err != nil {
		return nil, err
	}
	if s.damaged && mapsAreZeros(d, l.area) {
		s.loseMaps()
		return s, nil
	}
	for m, b := range s.maps {
		if err := l.pages(m); err != nil {
			return nil, err
		}
		s.written[m].stamp = b.Stamp()
	}
	s.last.expand()
	s.high = s.count
	return s, nil
}

type loader struct {
	*Store
	area       area
	unreadable int
}

func (l *loader) summaries() error {
	buf, err := l.read(l.area.off, NumMaps*l.area.summaryBlocks())
	if err != nil {
		return err
	}
	defer buf.Free()
	for m := range l.maps {
		states := l.written[m].summary
		for off := l.area.summaryOff(m, 0); len(states) > 0; off += sectorSize {
			sector := buf.B[off-l.area.off:][:sectorSize]
			l.verify(m, sector, off)
			n := min(len(states), sectorStates)
			for i := range n {
				states[i] = summaryState(sector, i)
			}
			states = states[n:]
		}
	}
	return nil
}

func (l *loader) pages(m int) error {
	states := l.written[m].summary
	for page := int64(0); page < int64(len(states)); {
		n := int64(1)
		switch states[page] {
		case pageFull:
			for page+n < int64(len(states)) && states[page+n] == pageFull {
				n++
			}
			l.maps[m].Set(page*bitmap.PageBits, (page+n)*bitmap.PageBits)
		case pageMixed:
			for n < maxReadBlocks && page+n < int64(len(states)) && states[page+n] == pageMixed {
				n++
			}
			buf, err := l.read(l.area.pageOff(m, page), n)
			if err != nil {
				return err
			}
			for i := range n {
				l.page(m, page+i, buf.block(i))
			}
			buf.Free()
		}
		page += n
	}
	return nil
}

func (l *loader) page(m int, page int64, block []byte) {
	var space [bitmap.PageBits / 64]uint64
	words := space[:0]
	for i := range divUp(l.area.pageBits(page), sectorBits) {
		sector := block[i*sectorSize:][:sectorSize]
		l.verify(m, sector, l.area.pageOff(m, page)+i*sectorSize)
		for at := 0; at < payloadSize; at += 8 {
			words = append(words, le.Uint64(sector[at:]))
		}
	}
	l.maps[m].OrWords(page*bitmap.PageBits/64, words)
}

// verify fills a bad sector with ones, which are set bits and full pages alike.
func (l *loader) verify(m int, sector []byte, off int64) {
	if count, ok := unseal(sector, l.seed, off); ok {
		l.count = max(l.count, count)
		return
	}
	l.damaged = true
	l.invalid |= 1 << m
	for i := range sector {
		sector[i] = 0xff
	}
}

// read gives zeros, which fail verification, for blocks that cannot be read.
func (l *loader) read(off, blocks int64) (*Buffer, error) {
	buf := GetBuffer(blocks)
	if blocks == 0 {
		return buf, nil
	}
	if err := l.disk.ReadAt(buf.B, off); err == nil {
		return buf, nil
	}
	var failure error
	for i := range blocks {
		if err := l.disk.ReadAt(buf.block(i), off+i*blockSize); err != nil {
			failure = fmt.Errorf("read maps: %w", err)
			clear(buf.block(i))
			l.unreadable++
			if l.unreadable > maxUnreadable {
				buf.Free()
				return nil, failure
			}
		}
	}
	if failure == nil {
		return buf, nil
	}
	if err := l.readSuperblock(); err != nil {
		buf.Free()
		return nil, failure
	}
	return buf, nil
}

// readSuperblock tells a bad sector from a disk that has gone.
func (l *loader) readSuperblock() error {
	buf := GetBuffer(1)
	defer buf.Free()
	return l.disk.ReadAt(buf.B, int64(1-l.first)*copyStride)
}
