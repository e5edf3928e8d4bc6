package snapindex

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var le = binary.LittleEndian

// A record is a byte for its kind, and then fields of a fixed length.
const (
	kindCopied = 1 + iota
	kindMoved
	kindTaken
	kindDeleted
	kindLedger
)

const (
	entryLen = 1 + 24
	// maxCell keeps sums of cells, and their offsets, from overflowing.
	maxCell = 1 << 40
)

type takenFields struct {
	ID            ID
	Created, Size int64
	Epoch         uint64
	Name          [wire.MaxName]byte
}

type ledgerFields struct {
	Last, Rollback ID
	Untidy         bool
	Dropped        uint64
	DroppedAt      int64
	LastDrop       [256]byte
}

// Records are changes to a State. Each element fills at most one block, with whole records.
type Records [][]byte

// Add appends whole records.
func (r *Records) Add(records []byte) {
	last := len(*r) - 1
	if last < 0 || len((*r)[last])+len(records) > blockPayload {
		*r = append(*r, slices.Clone(records))
		return
	}
	(*r)[last] = append((*r)[last], records...)
}

// Copied records the first overwrite of some grains.
func (r *Records) Copied(c Copy) { r.addCopy(kindCopied, c) }

// Moved records that a copy has other cells.
func (r *Records) Moved(c Copy) { r.addCopy(kindMoved, c) }

func (r *Records) addCopy(kind byte, c Copy) {
	for section := sectionOf(c.Grains.From); startOf(section) < c.Grains.To; section++ {
		r.addEntry(kind, entry{section, c.Tag, c.Place.Plus(startOf(section) - c.Grains.From), c.Grains.within(section)})
	}
}

func (r *Records) addEntry(kind byte, e entry) {
	record := [entryLen]byte{kind}
	le.PutUint32(record[1:], e.section)
	le.PutUint32(record[5:], uint32(e.tag))
	le.PutUint64(record[9:], uint64(e.base))
	le.PutUint64(record[17:], uint64(e.grains))
	r.Add(record[:])
}

// Take records a new snapshot.
func (r *Records) Take(s Snapshot) {
	fields := takenFields{ID: s.ID, Created: s.Created.UnixNano(), Size: s.Size, Epoch: s.Epoch}
	copy(fields.Name[:], s.Name)
	addFields(r, kindTaken, fields)
}

// Delete records the end of a snapshot.
func (r *Records) Delete(id ID) { addFields(r, kindDeleted, id) }

// SetLedger records a whole new ledger.
func (r *Records) SetLedger(l Ledger) {
	fields := ledgerFields{Last: l.Last, Rollback: l.Rollback, Untidy: l.Untidy, Dropped: l.Dropped, DroppedAt: l.DroppedAt.Unix()}
	copy(fields.LastDrop[:], l.LastDrop)
	addFields(r, kindLedger, fields)
}

type fields interface {
	takenFields | ledgerFields | ID
}

func addFields[F fields](r *Records, kind byte, f F) {
	record, _ := binary.Append([]byte{kind}, le, f) // it fails only for a type without a fixed size
	r.Add(record)
}

// applyFields decodes one record, and returns its length.
func applyFields[F fields](record []byte, apply func(F) error) (int, error) {
	var f F
	n, err := binary.Decode(record[1:], le, &f)
	if err != nil {
		return 0, errCutShort
	}
	return 1 + n, apply(f)
}

var errCutShort = damaged("a record is cut short")

// Apply makes the changes that the records of one block describe.
func (s *State) Apply(records []byte) error {
	for len(records) > 0 {
		n, err := s.applyFirst(records)
		if err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

func (s *State) applyFirst(records []byte) (n int, err error) {
	switch records[0] {
	case kindCopied:
		return entryLen, s.applyEntry(records, s.add)
	case kindMoved:
		return entryLen, s.applyEntry(records, s.move)
	case kindTaken:
		return applyFields(records, s.applyTaken)
	case kindDeleted:
		return applyFields(records, s.applyDeleted)
	case kindLedger:
		return applyFields(records, s.applyLedger)
	}
	return 0, damaged("a record has the unknown kind %d", records[0])
}

func (s *State) applyEntry(record []byte, apply func(entry)) error {
	if len(record) < entryLen {
		return errCutShort
	}
	e := entry{le.Uint32(record[1:]), ID(le.Uint32(record[5:])), Place(le.Uint64(record[9:])), mask(le.Uint64(record[17:]))}
	if e.tag == 0 || e.tag > s.Last || e.base < Lost || e.base > maxCell || e.grains == 0 {
		return damaged("an entry for section %d makes no sense", e.section)
	}
	apply(e)
	return nil
}

func (s *State) applyTaken(f takenFields) error {
	name := text(f.Name[:])
	_, exists := s.Named(name)
	inOrder := s.Last < f.ID && f.ID < Future && f.Size > 0 && f.Size >= s.Newest().Size
	if exists || !inOrder || !wire.IsName(name) || len(s.Snapshots) == MaxSnapshots {
		return damaged("snapshot %d cannot have been taken", f.ID)
	}
	s.Snapshots = append(s.Snapshots, Snapshot{ID: f.ID, Name: name, Created: time.Unix(0, f.Created).UTC(), Size: f.Size, Epoch: f.Epoch})
	s.Last = f.ID
	return nil
}

func (s *State) applyDeleted(id ID) error {
	i, exists := s.search(id)
	if !exists || id == s.Rollback {
		return damaged("snapshot %d cannot have been deleted", id)
	}
	s.Snapshots = slices.Delete(s.Snapshots, i, i+1)
	s.Untidy = true
	return nil
}

func (s *State) applyLedger(f ledgerFields) error {
	_, exists := s.search(f.Rollback)
	if f.Last < s.Last || f.Last == Future || f.Rollback != 0 && !exists {
		return damaged("its ledger does not fit its snapshots")
	}
	s.Ledger = Ledger{
		Last: f.Last, Rollback: f.Rollback, Untidy: f.Untidy,
		Dropped: f.Dropped, LastDrop: text(f.LastDrop[:]), DroppedAt: time.Unix(f.DroppedAt, 0).UTC(),
	}
	return nil
}

func text(padded []byte) string { return wire.Printable(string(bytes.TrimRight(padded, "\x00"))) }

// CheckpointBlocks returns the most blocks that a checkpoint of so many entries takes, with its head.
func CheckpointBlocks(entries int64) int64 {
	return fixedBlocks + (entries+blockEntries-1)/blockEntries
}

// CheckpointEntries is the inverse of CheckpointBlocks.
func CheckpointEntries(blocks int64) int64 { return (blocks - fixedBlocks) * blockEntries }

const (
	blockEntries = blockPayload / entryLen
	// fixedBlocks hold the head, MaxSnapshots snapshots and the ledger.
	fixedBlocks = 8
)
