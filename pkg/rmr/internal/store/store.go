// Package store is the on-disk format of a member's store: two superblocks, the
// data, six bitmaps and, in format 2, a table of checksums.
// docs/store-format.md describes it.
//
// It does not know what the maps or the state record mean, and it neither reads
// nor writes the data. It has no goroutines or clocks, and holds no lock across
// a disk call, so it runs under the simulator as it is.
//
// The caller has a mutex that guards the maps. Writing has two halves: a Prepare
// method takes a snapshot under that mutex, and [Commit.Write] puts it on the
// disk without. Commits are written one at a time, in the order of preparation.
package store

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

const (
	// Format1 is the first version of the format, and Format2 adds checksums.
	Format1, Format2 = 1, 2
	// DataOffset is where the data begins, in every version.
	DataOffset = 1 << 20
	// NumMaps is the number of bitmaps in a store.
	NumMaps = 6
	// MaxState is the greatest length of the state record.
	MaxState = 3500
	// MaxName is the greatest length of a pool's name.
	MaxName = 64
)

var (
	// ErrNoStore means that the disk holds no store.
	ErrNoStore = errors.New("no store found")
	// ErrDamaged means that the disk holds a store that cannot be used.
	ErrDamaged = errors.New("the store is damaged")
	// ErrVersion means that the store needs another release of this software.
	ErrVersion = errors.New("unknown store format")
	// ErrNoRoom means that the disk is too small or too full.
	ErrNoRoom = errors.New("no room for the store")
)

// Features is a set of required features. A program refuses a store that has one
// which it does not know.
type Features uint64

const (
	// ViewHasNeeds says that the state record names features that its reader must have.
	ViewHasNeeds Features = 1

	knownFeatures = ViewHasNeeds
)

// Disk is the part of node.Disk that the format needs.
type Disk interface {
	ReadAt(p []byte, off int64) error
	WriteDurable(p []byte, off int64) error
	Reserve(off, n int64) error
	Zero(off, n int64, punch bool) error
	// Sync is called only by Format, when it has zeroed an earlier store's maps or the table.
	Sync() error
	Size() (int64, error)
	Grow(size int64) error
}

// Header says whose store this is, and what shape it has.
type Header struct {
	Name        string
	Pool, Store [16]byte
	// Size is the length of the data. If it is 0 the store is a label: the disk
	// is set aside for the pool, and has no maps yet.
	Size                 int64
	ChunkSize, BlockSize int
	// Checksums says that the store has format 2.
	Checksums bool
	// CoarseShift says that the disk keeps [CoarseMap] with a bit for each 2^CoarseShift chunks.
	// It never changes, and is 0 in a store that was made with format 1.
	CoarseShift int
}

func (h Header) version() int {
	if h.Checksums {
		return Format2
	}
	return Format1
}

// Store is an open store.
type Store struct {
	disk    Disk
	seed    uint32 // binds map sectors to this store
	state   []byte
	count   uint64
	damaged bool
	lost    bool

	// The caller's mutex guards these.
	maps     [NumMaps]*bitmap.Bitmap // as they are committed
	last     coarsening
	invalid  uint8  // maps to be written whole
	high     uint64 // the highest count so far
	written  [NumMaps]written
	required Features // by the next state record
	poolSize int64    // beside the next state record
	inUse    bool     // says the next state record
	summed   int64    // in the next state record

	// unfinished holds the latest commit of each map until it has succeeded. One that is
	// prepared meanwhile cannot build on it, and takes the map whole.
	unfinished [NumMaps]atomic.Pointer[Commit]

	writing atomic.Bool // a commit has its turn

	// These belong to the commit whose turn it is.
	generation uint64
	first      int  // the superblock copy to write first: never the only good one
	unequal    bool // the copies may differ from super

	mu     sync.Mutex
	header Header
	super  superblock // as last committed
}

func newStore(d Disk, sb superblock) *Store {
	s := &Store{
		disk: d, seed: identitySeed(sb.Header), state: sb.state, count: sb.count, high: sb.count,
		required: sb.required, poolSize: sb.poolSize, generation: sb.generation, header: sb.Header, super: sb,
	}
	pages := sb.area.pages()
	summaries := make([]pageState, NumMaps*pages)
	for i := range s.maps {
		s.maps[i] = bitmap.New(sb.chunks())
		s.written[i].summary = summaries[int64(i)*pages:][:pages]
	}
	s.last = newCoarsening(s.maps[CoarseMap], sb.CoarseShift)
	return s
}

// Header returns the store's identity and shape.
func (s *Store) Header() Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.header
}

// Version returns the version of the store's format.
func (s *Store) Version() int { return s.Header().version() }

// State returns the caller's record as it was when the store was opened.
func (s *Store) State() []byte { return s.state }

// Count returns the highest count found when the store was opened.
func (s *Store) Count() uint64 { return s.count }

// Damaged reports whether a map or summary sector was bad when the store was
// opened, and was read as all set. One bad superblock loses nothing, and does not count.
func (s *Store) Damaged() bool { return s.damaged }

// Map returns map i, which the caller changes under its mutex. The pointer is
// good for the life of the store.
func (s *Store) Map(i int) *bitmap.Bitmap {
	if i == CoarseMap {
		return s.last.fine
	}
	return s.maps[i]
}

// Require sets the features that go with the state records that are prepared from
// now on. The two reach the disk together.
func (s *Store) Require(f Features) { s.required = f }

// NotePoolSize says how much of the data is the pool's own, or with 0 that all of it is. The note
// goes with the state records as the features do. It is only for those who read a store without this software.
func (s *Store) NotePoolSize(size int64) { s.poolSize = size }

// Invalidate says that what the disk holds is unknown. Each map is written whole
// by the next PrepareMaps that names it.
func (s *Store) Invalidate() { s.invalid = 1<<NumMaps - 1 }

func (s *Store) committed() superblock {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.super
}
