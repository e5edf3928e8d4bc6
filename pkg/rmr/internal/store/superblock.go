package store

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
)

const (
	storeMagic = "RMRSTORE"
	// blankMagic marks a disk between two stores. Beside it, a torn superblock
	// means that there is no store, not that there is a damaged one.
	blankMagic = "RMRBLANK"

	copyStride = 512 << 10

	// optionInUse is an optional feature: the store was not stopped in order.
	optionInUse = 1
)

// The fields of a superblock. The first three keep their places in every version.
const (
	sbMagic      = 0
	sbVersion    = 8
	sbCRC        = 12
	sbRequired   = 16
	sbOptional   = 24
	sbGeneration = 32
	sbCount      = 40
	sbPool       = 48
	sbStore      = 64
	sbDataOffset = 80
	sbSize       = 88
	sbChunkSize  = 96
	sbBlockSize  = 100
	sbMapOffset  = 104
	sbMapBits    = 112
	sbReach      = 120
	sbNameLen    = 128
	sbStateLen   = 130
	sbName       = 136
	sbSummed     = 200
	sbCoarse     = 208
	sbPoolSize   = 216
	sbState      = 512
)

type superblock struct {
	Header
	required   Features
	inUse      bool
	generation uint64
	count      uint64
	area       area
	reach      int64 // maps, present or past, may lie between the data and here
	summed     int64 // see Store.Summed
	poolSize   int64 // see Store.NotePoolSize
	state      []byte
}

func (sb *superblock) encode(p []byte, magic string) {
	clear(p)
	copy(p[sbMagic:], magic)
	le.PutUint32(p[sbVersion:], uint32(sb.version()))
	le.PutUint64(p[sbRequired:], uint64(sb.required))
	// A writer drops the optional features that it does not keep up.
	if sb.inUse {
		le.PutUint64(p[sbOptional:], optionInUse)
	}
	le.PutUint64(p[sbGeneration:], sb.generation)
	le.PutUint64(p[sbCount:], sb.count)
	copy(p[sbPool:], sb.Pool[:])
	copy(p[sbStore:], sb.Store[:])
	le.PutUint64(p[sbDataOffset:], DataOffset)
	le.PutUint64(p[sbSize:], uint64(sb.Size))
	le.PutUint32(p[sbChunkSize:], uint32(sb.ChunkSize))
	le.PutUint32(p[sbBlockSize:], uint32(sb.BlockSize))
	le.PutUint64(p[sbMapOffset:], uint64(sb.area.off))
	le.PutUint64(p[sbMapBits:], uint64(sb.area.bits))
	le.PutUint64(p[sbReach:], uint64(sb.reach))
	le.PutUint16(p[sbNameLen:], uint16(len(sb.Name)))
	le.PutUint16(p[sbStateLen:], uint16(len(sb.state)))
	copy(p[sbName:], sb.Name)
	le.PutUint64(p[sbSummed:], uint64(sb.summed))
	p[sbCoarse] = byte(sb.CoarseShift)
	le.PutUint64(p[sbPoolSize:], uint64(sb.poolSize))
	copy(p[sbState:], sb.state)
	le.PutUint32(p[sbCRC:], superSum(p))
}

func superSum(p []byte) uint32 {
	return crc32.Update(crc32.Checksum(p[:sbCRC], castagnoli), castagnoli, p[sbCRC+4:blockSize])
}

func hasMagic(p []byte, magic string) bool { return string(p[sbMagic:sbVersion]) == magic }

func sumMatches(p []byte) bool { return le.Uint32(p[sbCRC:]) == superSum(p) }

func checkVersion(p []byte) error {
	if v := le.Uint32(p[sbVersion:]); v != Format1 && v != Format2 {
		return fmt.Errorf("%w: the store has version %d and this program knows version %d and version %d; use the release that wrote it, or a later one",
			ErrVersion, v, Format1, Format2)
	}
	return nil
}

// decodeSuper takes a block whose checksum matches.
func decodeSuper(p []byte) (sb superblock, err error) {
	if err := checkVersion(p); err != nil {
		return sb, err
	}
	version := le.Uint32(p[sbVersion:])
	required := Features(le.Uint64(p[sbRequired:]))
	if unknown := required &^ knownFeatures; unknown != 0 {
		return sb, fmt.Errorf("%w: the store has version %d with features %#x and this program knows version %d without them; use a later release",
			ErrVersion, version, uint64(unknown), version)
	}
	nameLen, stateLen := le.Uint16(p[sbNameLen:]), le.Uint16(p[sbStateLen:])
	if nameLen > MaxName || stateLen > MaxState || le.Uint64(p[sbDataOffset:]) != DataOffset {
		return sb, fmt.Errorf("%w: the superblock has impossible lengths", ErrDamaged)
	}
	sb = superblock{
		Header: Header{
			Name:      string(p[sbName:][:nameLen]),
			Pool:      [16]byte(p[sbPool:]),
			Store:     [16]byte(p[sbStore:]),
			Size:      int64(le.Uint64(p[sbSize:])),
			ChunkSize: int(le.Uint32(p[sbChunkSize:])),
			BlockSize: int(le.Uint32(p[sbBlockSize:])),
			Checksums: version == Format2,
		},
		required:   required,
		inUse:      le.Uint64(p[sbOptional:])&optionInUse != 0,
		generation: le.Uint64(p[sbGeneration:]),
		count:      le.Uint64(p[sbCount:]),
		reach:      int64(le.Uint64(p[sbReach:])),
		poolSize:   int64(le.Uint64(p[sbPoolSize:])),
		state:      bytes.Clone(p[sbState:][:stateLen]),
	}
	if err := sb.check(); err != nil {
		return superblock{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	sb.area = newArea(int64(le.Uint64(p[sbMapOffset:])), int64(le.Uint64(p[sbMapBits:])), sb.Header)
	if sb.Checksums {
		sb.summed = int64(le.Uint64(p[sbSummed:]))
		sb.CoarseShift = int(p[sbCoarse])
	}
	if !sb.layoutPossible() {
		return superblock{}, fmt.Errorf("%w: the superblock has an impossible layout", ErrDamaged)
	}
	return sb, nil
}

func (sb *superblock) layoutPossible() bool {
	a := sb.area
	placed := sb.dataEnd() <= a.off && a.off <= maxOffset && a.off%blockSize == 0
	sized := sb.chunks() <= a.bits && a.bits <= bitmap.MaxLen
	return placed && sized && a.end() <= sb.reach && sb.summed >= 0 && sb.CoarseShift <= maxCoarseShift
}

// superCopies is what the two copies of the superblock hold.
type superCopies struct {
	diskSize int64
	super    superblock // the newest; without a store, what a blank mark says of the last one
	worse    int        // the copy that super did not come from
	agree    bool
	verdict  error // nil, ErrNoStore, ErrDamaged or ErrVersion
	readErr  error // of a copy that could not be read
}

func readSupers(d Disk) (v superCopies, err error) {
	v.diskSize, err = d.Size()
	if err != nil {
		return v, err
	}
	buf := GetBuffer(2)
	defer buf.Free()
	for i := range int64(2) {
		if i*copyStride+blockSize > v.diskSize {
			clear(buf.block(i))
		} else if err := d.ReadAt(buf.block(i), i*copyStride); err != nil {
			v.readErr = fmt.Errorf("read superblock: %w", err)
			clear(buf.block(i))
		}
	}
	v.judge([2][]byte{buf.block(0), buf.block(1)})
	return v, nil
}

func (v *superCopies) judge(copies [2][]byte) {
	v.agree = bytes.Equal(copies[0], copies[1])
	v.verdict = ErrNoStore
	found, blank := false, false
	for i, p := range copies {
		switch {
		case i == 1 && v.agree:
		case hasMagic(p, blankMagic) && sumMatches(p):
			if sb, err := decodeSuper(p); err == nil && !found {
				v.take(sb, i)
				blank = true
			}
		case !hasMagic(p, storeMagic):
		case !sumMatches(p):
			v.verdict = checkVersion(p)
			if v.verdict == nil {
				v.verdict = fmt.Errorf("%w: no copy of the superblock has a good checksum", ErrDamaged)
			}
		default:
			sb, err := decodeSuper(p)
			switch {
			case errors.Is(err, ErrVersion):
				v.verdict = err
				return
			case err != nil:
				v.verdict = err
			case !found || sb.generation > v.super.generation:
				v.take(sb, i)
				found = true
			}
		}
	}
	if found {
		v.verdict = nil
	} else if blank {
		v.verdict = ErrNoStore
	}
}

// take believes the superblock in copy i.
func (v *superCopies) take(sb superblock, i int) {
	v.super = sb
	v.worse = 1 - i
}

// writeSuper commits sb: first to one copy, and then to the other.
func (s *Store) writeSuper(sb superblock) error {
	invariant.Check(sb.check() == nil && sb.layoutPossible(), "a superblock that is written can be opened")
	buf := GetBuffer(1)
	defer buf.Free()
	s.generation++
	sb.generation = s.generation
	sb.encode(buf.B, storeMagic)
	s.unequal = true
	for range 2 {
		if err := writeCopy(s.disk, buf.B, s.first); err != nil {
			return err
		}
		s.first = 1 - s.first
	}
	s.unequal = false
	s.mu.Lock()
	s.super = sb
	s.mu.Unlock()
	return nil
}

// equalize makes both copies say what is committed. Until they do, the loss of one
// could bring back a layout whose maps are no longer kept up.
func (s *Store) equalize() error {
	if !s.unequal {
		return nil
	}
	return s.writeSuper(s.committed())
}

func writeCopy(d Disk, block []byte, i int) error {
	if err := d.WriteDurable(block, int64(i)*copyStride); err != nil {
		return fmt.Errorf("write superblock: %w", err)
	}
	return nil
}
