package store

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
)

// Format makes a store with clear maps, in place of whatever the disk holds. It
// grows the disk as needed, and zeroes nothing but its table and an earlier store's maps.
// A crash leaves the old store, none, or the new one; a label is never lost.
func Format(d Disk, h Header, state []byte) (*Store, error) {
	if err := errors.Join(h.check(), h.checkCoarseShift(), checkState(state)); err != nil {
		return nil, err
	}
	old, err := readSupers(d)
	if err != nil {
		return nil, err
	}
	a := firstArea(h)
	if err := makeRoom(d, a); err != nil {
		return nil, err
	}
	for i := range int64(2) {
		if err := d.Reserve(i*copyStride, blockSize); err != nil {
			return nil, roomError("allocate the superblock", err)
		}
	}

	sb := superblock{Header: h, generation: old.super.generation, area: a, reach: a.end(), state: bytes.Clone(state)}
	if h.Checksums {
		sb.summed = AllSummed
	}
	s := newStore(d, sb)
	if err := s.supplant(old); err != nil {
		return nil, err
	}
	if err := zeroTable(d, a.sums()); err != nil {
		return nil, err
	}
	c := &Commit{store: s}
	c.snapshot(a, &s.written, 1<<NumMaps-1, 1<<NumMaps-1)
	if err := c.writeBlocks(); err != nil {
		return nil, err
	}
	if err := s.writeSuper(s.super); err != nil {
		return nil, err
	}
	return s, nil
}

// supplant zeroes the old maps, and notes the place of the new ones in the label or,
// without one, in a blank mark. Whenever it is interrupted, the next Format can tell
// where maps may lie, which must not come to show in its data.
func (s *Store) supplant(old superCopies) error {
	isLabel := old.verdict == nil && old.super.Size == 0
	empty := errors.Is(old.verdict, ErrNoStore) && old.agree && old.readErr == nil
	if !isLabel && !empty {
		if err := markBlank(s.disk, old); err != nil {
			return err
		}
	}
	if err := zeroMaps(s.disk, old, s.super.area); err != nil {
		return err
	}
	note := superblock{area: area{off: s.super.area.off}, reach: s.super.reach}
	if !isLabel {
		s.first = 1 - old.worse
		return writeMark(s.disk, note, old.worse)
	}
	note.Header = old.super.Header
	note.count = old.super.count
	note.state = old.super.state
	next := s.super
	s.first = old.worse
	err := s.writeSuper(note)
	s.super = next
	return err
}

func zeroMaps(d Disk, old superCopies, next area) error {
	from, to := old.super.dataEnd(), min(old.super.reach, old.diskSize)
	if old.super.Size == 0 {
		from = old.super.area.off
	}
	if from >= to {
		return nil
	}
	err := d.Zero(from, to-from, true)
	if err == nil {
		err = d.Sync()
	}
	if err != nil {
		return fmt.Errorf("zero the maps of the earlier store: %w", err)
	}
	return makeRoom(d, next) // punching may have freed some of it
}

// zeroTable does not rely on the disk to read as zeros. If the data does not, the table
// then says so.
func zeroTable(d Disk, table SumPlace) error {
	if table.Pages == 0 {
		return nil
	}
	err := d.Zero(table.Offset, table.Size(), true)
	if err == nil {
		err = d.Sync()
	}
	return roomError("zero the table of checksums", err)
}

// markBlank leaves a blank mark, which remembers the old layout, in the worse copy
// and no superblock in the other.
func markBlank(d Disk, old superCopies) error {
	mark := superblock{area: area{off: DataOffset}, reach: DataOffset}
	if old.super.reach > 0 {
		mark = old.super
		// Any release may format the disk, and must then find the old maps.
		mark.required = 0
		mark.poolSize = 0
		mark.Checksums = false
		mark.summed = 0
	}
	if err := writeMark(d, mark, old.worse); err != nil {
		return err
	}
	return clearCopy(d, 1-old.worse)
}

func writeMark(d Disk, mark superblock, i int) error {
	buf := GetBuffer(1)
	defer buf.Free()
	mark.encode(buf.B, blankMagic)
	return writeCopy(d, buf.B, i)
}

func clearCopy(d Disk, i int) error {
	buf := GetBuffer(1)
	defer buf.Free()
	clear(buf.B)
	return writeCopy(d, buf.B, i)
}

// Erase removes both superblocks. A crash leaves the store or none.
func Erase(d Disk) error {
	old, err := readSupers(d)
	if err != nil {
		return err
	}
	if old.diskSize < blockSize {
		return nil
	}
	if old.diskSize < copyStride+blockSize {
		return clearCopy(d, 0) // there is no room for the other
	}
	if err := markBlank(d, old); err != nil {
		return err
	}
	return clearCopy(d, old.worse)
}

func makeRoom(d Disk, a area) error {
	if err := d.Grow(a.end()); err != nil {
		return roomError("grow the disk", err)
	}
	if a.mapsSize() == 0 {
		return nil
	}
	return roomError("allocate the maps", d.Reserve(a.off, a.mapsSize()))
}

func roomError(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EFBIG):
		return fmt.Errorf("%w: %s: %w", ErrNoRoom, doing, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
