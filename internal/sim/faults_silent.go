package sim

// The faults of a disk that reports no error. They strike running and stopped members alike.

import "slices"

var corruptions = []fault{
	{"flipped bit", oneDisk, flipBit},
	{"flipped bits in several copies", anywhere, flipCopies},
	{"flipped bit in the table", oneDisk, flipTableBit},
	{"dropped write", oneDisk, dropWrites},
	{"misplaced write", oneDisk, misplaceWrites},
}

// maxDropped is the longest write that a disk drops or misplaces.
const maxDropped = 16 * blockSize

func flipBit(p *pool, h *host) { p.storeOn(h).flip(p.drawBlock()) }

func flipCopies(p *pool, _ *host) {
	block := p.drawBlock()
	for _, h := range p.w.hosts {
		if p.w.chance(0.75) {
			p.storeOn(h).flip(block)
		}
	}
}

func flipTableBit(p *pool, h *host) {
	s := p.storeOn(h)
	if l := s.layout(); l.summed {
		block := p.drawBlock()
		s.flipInTable(l, block, s.weakCopy)
	}
}

func dropWrites(p *pool, h *host) { p.storeOn(h).dropping += pick(p.w, 1, 2, 6) }

func misplaceWrites(p *pool, h *host) { p.storeOn(h).misplacing += pick(p.w, 1, 2) }

// drawBlock favours the blocks that requests do.
func (p *pool) drawBlock() int64 {
	size := p.w.plan.size
	if p.current != nil {
		size = p.current.size
	}
	return int64(p.w.drawSector(int(size/sectorSize)) / blockSectors)
}

// flip flips a bit of a block, within the size that the pool is sure to have.
func (s *store) flip(block int64) {
	off := blockOffset(block)
	length := min(blockSize, s.pool.leastSize()-block*blockSize)
	if length <= 0 {
		return
	}
	x := &wound{off: off, shown: s.shown(off)}
	if earlier := s.woundAt(off); earlier != nil {
		x.plausible = earlier.plausible
	}
	x.shown[s.w.rng.Int64N(length)] ^= 1 << s.w.rng.IntN(8)
	s.woundData(x, "flipped bits")
}

func (s *store) flipInTable(l layout, block int64, which int) {
	off := l.pageCopy(block, which)
	x := &wound{off: off, shown: s.shown(off)}
	sector := sectorAt(x.shown, int(block%pageEntries/sectorEntries))
	sector[s.w.rng.IntN(sectorSize)] ^= 1 << s.w.rng.IntN(8)
	s.woundTable(x, "flipped bits")
}

// woundData leaves alone the blocks that have no checksums.
func (s *store) woundData(x *wound, kind string) {
	p := s.pool
	l := s.layout()
	block := blockAt(x.off)
	if !l.summed || block*blockSize >= min(l.size, p.leastSize()) || slices.Contains(s.spared, block) {
		return
	}
	// No client can overwrite all of this block; see "Limits" in docs/replication.md.
	if s.w.plan.snapshots && (block+1)*blockSize > p.leastSize() {
		return
	}
	if !s.hasSum(l, block) {
		s.explainMissingSum(block)
		return
	}
	// What lies beyond the pool's end is not checked, and must be zeros when it grows.
	if end := p.leastSize() - block*blockSize; end < blockSize {
		copy(x.shown[end:], s.peek(x.off)[end:])
	}
	wrong := s.addWound(x)
	if !wrong {
		return
	}
	s.w.note("%s: %s, block %d", s.name, kind, block)
	s.w.count("corruption of data: " + kind)
	if s.host.down() {
		s.w.count("corruption of a stopped member")
	}
	p.noteCorruption(s, block)
}

func (s *store) woundTable(x *wound, kind string) {
	wrong := s.addWound(x)
	if !wrong {
		return
	}
	s.tableWounded = true
	s.w.note("%s: %s, in the table at %d", s.name, kind, x.off)
	s.w.count("corruption of the table: " + kind)
}

// change makes a write or, if p is nil, a zeroing, and perhaps drops or misplaces it.
func (d *disk) change(p []byte, e extent, apply func() error) error {
	before := d.beforeDrop(e)
	if err := apply(); err != nil {
		return err
	}
	d.overwriteWounds(e)
	d.noteOverwritten(e)
	switch {
	case before == nil:
	case d.misplacing > 0 && p != nil:
		d.misplacing--
		d.keep(before, "misplaced writes")
		d.stray(p)
	case d.dropping > 0:
		d.dropping--
		d.keep(before, "dropped writes")
	}
	return nil
}

// beforeDrop returns the blocks that a change would leave if it were dropped, or nil if it will not be.
func (d *disk) beforeDrop(e extent) (before []*wound) {
	if d.dropping+d.misplacing == 0 || e.off < dataOffset || e.n > maxDropped {
		return nil
	}
	l := d.layout()
	inData := l.summed && e.off+e.n <= dataOffset+l.size
	if !inData && !l.isPageCopy(e, d.weakCopy) {
		return nil
	}
	for off := e.off - e.off%blockSize; off < e.off+e.n; off += blockSize {
		_, hole, _ := d.Handle.Extent(off, 1) // after an error the change fails too
		_, hole = d.woundedExtent(off, 1, hole)
		before = append(before, &wound{off: off, shown: d.shown(off), hole: hole, plausible: true})
	}
	return before
}

// keep has the disk go on showing some blocks as they were.
func (s *store) keep(blocks []*wound, kind string) {
	for _, x := range blocks {
		if s.layout().isPageCopy(extent{x.off, blockSize}, s.weakCopy) {
			s.woundTable(x, kind)
		} else {
			s.woundData(x, kind)
		}
	}
}

// stray has the start of a write land on another block, of the data or of the table.
func (s *store) stray(p []byte) {
	l := s.layout()
	if !l.summed {
		return
	}
	block := s.pool.drawBlock()
	off := blockOffset(block)
	if s.w.chance(0.3) {
		off = l.pageCopy(block, s.weakCopy)
	}
	x := &wound{off: off, shown: s.shown(off), plausible: true}
	copy(x.shown, p)
	s.keep([]*wound{x}, "misplaced writes")
}
