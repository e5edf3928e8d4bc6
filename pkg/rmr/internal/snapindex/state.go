package snapindex

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

// MaxSnapshots is the most that a pool has at once.
const MaxSnapshots = 256

// ErrDamaged means that the index on disk is not as it was written.
var ErrDamaged = errors.New("the index of its snapshots is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Snapshot describes one snapshot.
type Snapshot struct {
	ID      ID
	Name    string
	Created time.Time
	Size    int64  // of the pool, then
	Epoch   uint64 // in which it was taken
}

// Ledger is what the index knows beside its snapshots and entries.
type Ledger struct {
	Last ID // that was given to a snapshot
	// Rollback is the snapshot to which the pool is being rolled back, or 0.
	Rollback ID
	// Untidy says that cells which a deletion has freed may still take space on the members' disks.
	Untidy bool
	// Dropped counts the snapshots that were lost without anyone asking for it. LastDrop says which and why.
	Dropped   uint64
	LastDrop  string
	DroppedAt time.Time
}

// State is all that the records add up to. Only Apply and Sweep change it.
type State struct {
	Index
	Ledger
	Snapshots []Snapshot // oldest first
}

// NewState returns the state of a pool without snapshots.
func NewState() *State { return &State{Index: newIndex()} }

// Newest returns the zero Snapshot if there is none.
func (s *State) Newest() Snapshot {
	if len(s.Snapshots) == 0 {
		return Snapshot{}
	}
	return s.Snapshots[len(s.Snapshots)-1]
}

// Named finds a snapshot by its name.
func (s *State) Named(name string) (found Snapshot, ok bool) {
	i := slices.IndexFunc(s.Snapshots, func(other Snapshot) bool { return other.Name == name })
	if i < 0 {
		return Snapshot{}, false
	}
	return s.Snapshots[i], true
}

// Find finds a snapshot by its number.
func (s *State) Find(id ID) (found Snapshot, ok bool) {
	i, ok := s.search(id)
	if !ok {
		return Snapshot{}, false
	}
	return s.Snapshots[i], true
}

func (s *State) search(id ID) (i int, ok bool) {
	return slices.BinarySearchFunc(s.Snapshots, id, func(other Snapshot, id ID) int { return cmp.Compare(other.ID, id) })
}

// owner returns the place in the list of the newest snapshot that an entry with a tag can serve, or -1.
func (s *State) owner(tag ID) int {
	i, ok := s.search(tag)
	if ok {
		return i
	}
	if knockout.Off(knockout.OlderSnapshotInherits) {
		return -1
	}
	return i - 1
}

// CellsByOwner counts each cell once, for the newest snapshot that has it.
func (s *State) CellsByOwner() []int64 {
	cells := make([]int64, len(s.Snapshots))
	for tag, n := range s.cellsByTag {
		if i := s.owner(tag); i >= 0 {
			cells[i] += n
		}
	}
	return cells
}

// Sweep removes the entries that no snapshot needs any more, from the section of a grain on. It
// passes their cells to free, and returns the grain at which to go on, or in.To.
//
// No record says so. An entry that is not needed is never needed again, so a sweep of the
// whole index after reading it comes to the same result.
func (s *State) Sweep(in Run, grainSize int64, free func(cells Run)) (next int64) {
	entries, next := s.step(in.From, in.To)
	var served mask // by earlier entries of the section that have the same owner
	lastOwner := -1
	for i, e := range entries {
		owner := s.owner(e.tag)
		if i == 0 || e.section != entries[i-1].section || owner != lastOwner {
			served = 0
		}
		lastOwner = owner
		var readable mask // by the owner, which may be from before a growth
		if owner >= 0 {
			readable = Run{To: (s.Snapshots[owner].Size + grainSize - 1) / grainSize}.within(e.section)
		}
		needless := e.grains & (served | ^readable)
		served |= e.grains
		if needless == 0 {
			continue
		}
		s.remove(e, needless)
		for c := range e.copies(needless) {
			free(c.Cells())
		}
	}
	return next
}

// UsedCells yields the cells of every entry.
func (s *State) UsedCells() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		s.entries.Scan(func(e entry) bool {
			if !e.base.IsCell() {
				return true
			}
			for r := range e.grains.runs(int64(e.base)) {
				if !yield(r) {
					return false
				}
			}
			return true
		})
	}
}

// Checkpoint yields records that add up to the state as it is at the call. The state may change
// meanwhile, on another goroutine too.
func (s *State) Checkpoint() iter.Seq[[]byte] {
	var catalog Records
	for _, snapshot := range s.Snapshots {
		catalog.Take(snapshot)
	}
	catalog.SetLedger(s.Ledger)
	entries := s.entries.Copy()

	return func(yield func([]byte) bool) {
		records := catalog
		wanted := true
		entries.Scan(func(e entry) bool {
			records.addEntry(kindCopied, e)
			for wanted && len(records) > 1 {
				wanted = yield(records[0])
				records = records[1:]
			}
			return wanted
		})
		for wanted && len(records) > 0 {
			wanted = yield(records[0])
			records = records[1:]
		}
	}
}
