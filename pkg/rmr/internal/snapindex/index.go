package snapindex

// An entry says what some grains held when they were first overwritten after a snapshot, and
// is tagged with that snapshot, which was the newest then. So for each grain a snapshot holds
// the first entry whose tag is its own or a later one, or else the live data. One copy thus
// serves all the snapshots that share it, and deleting a snapshot retags nothing.

import (
	"iter"
	"math"

	"github.com/tidwall/btree"
)

// ID numbers a pool's snapshots from 1, in the order in which they were taken.
type ID uint32

// Future is later than any snapshot.
const Future ID = math.MaxUint32

// stepEntries is about the most entries that one call looks at, since its caller holds up requests meanwhile.
const stepEntries = 4096

// Place says where the old contents of a grain are: in the cell of that number, or as below.
type Place int64

// The places that are not cells.
const (
	Zeros Place = 0
	Lost  Place = -1 // the grain could not be read
	Live  Place = -2 // it has not been overwritten
)

// IsCell reports whether the place takes space.
func (p Place) IsCell() bool { return p > 0 }

// Plus returns the place of the grain that comes n after this one's in a run.
func (p Place) Plus(n int64) Place {
	if p.IsCell() {
		return p + Place(n)
	}
	return p
}

// Copy is a run of grains whose old contents lie side by side.
type Copy struct {
	Grains Run
	Tag    ID
	Place  Place // of the first
}

// Cells returns the cells that the copy takes.
func (c Copy) Cells() Run {
	if !c.Place.IsCell() {
		return Run{}
	}
	return Run{int64(c.Place), int64(c.Place) + c.Grains.Len()}
}

// entry holds the copies of one section and tag that lie at the same distance from their grains.
type entry struct {
	section uint32
	tag     ID
	base    Place // of the section's first grain, if that were among them
	grains  mask
}

func (e entry) before(other entry) bool {
	if e.section != other.section {
		return e.section < other.section
	}
	if e.tag != other.tag {
		return e.tag < other.tag
	}
	return e.base < other.base
}

// copies yields those of the entry's grains that are in some.
func (e entry) copies(some mask) iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		for r := range (e.grains & some).runs(0) {
			grains := Run{startOf(e.section) + r.From, startOf(e.section) + r.To}
			if !yield(Copy{grains, e.tag, e.base.Plus(r.From)}) {
				return
			}
		}
	}
}

// Index holds the entries. Its memory follows their number.
type Index struct {
	entries *btree.BTreeG[entry]
	// Cells counts the cells in use, and Markers the entries that use none.
	Cells, Markers int64
	cellsByTag     map[ID]int64
	hasLost        map[uint32]bool // by section
}

func newIndex() Index {
	entries := btree.NewBTreeGOptions(entry.before, btree.Options{NoLocks: true})
	return Index{entries: entries, cellsByTag: map[ID]int64{}, hasLost: map[uint32]bool{}}
}

// add takes over the grains of e, beside those that its key has already.
func (x *Index) add(e entry) {
	old, existed := x.entries.Set(e)
	if existed {
		x.count(old, -1)
		e.grains |= old.grains
		x.entries.Set(e)
	}
	x.count(e, 1)
	if e.base == Lost {
		x.hasLost[e.section] = true
	}
}

// remove takes some grains from an entry that the index has.
func (x *Index) remove(e entry, some mask) {
	x.count(e, -1)
	e.grains &^= some
	if e.grains == 0 {
		x.entries.Delete(e)
		return
	}
	x.entries.Set(e)
	x.count(e, 1)
}

func (x *Index) count(e entry, sign int64) {
	if !e.base.IsCell() {
		x.Markers += sign
		return
	}
	cells := sign * e.grains.count()
	x.Cells += cells
	x.cellsByTag[e.tag] += cells
	if x.cellsByTag[e.tag] == 0 {
		delete(x.cellsByTag, e.tag)
	}
}

// move gives the grains of e their new place.
func (x *Index) move(e entry) {
	var old []entry
	x.since(e.section, e.tag, func(other entry) bool {
		if other.tag == e.tag && other.grains&e.grains != 0 {
			old = append(old, other)
		}
		return other.tag == e.tag
	})
	for _, other := range old {
		x.remove(other, e.grains)
	}
	x.add(e)
}

// since visits a section's entries from a tag on, until visit returns false.
func (x *Index) since(section uint32, tag ID, visit func(entry) bool) {
	x.entries.Ascend(entry{section: section, tag: tag, base: math.MinInt64}, func(e entry) bool {
		return e.section == section && visit(e)
	})
}

// step returns the entries of whole sections, from the one that holds a grain, and the grain at which
// to go on. It stops at limit, or soon after stepEntries.
func (x *Index) step(from, limit int64) (entries []entry, next int64) {
	next = limit
	x.entries.Ascend(entry{section: sectionOf(from), base: math.MinInt64}, func(e entry) bool {
		if len(entries) >= stepEntries && e.section != entries[len(entries)-1].section {
			next = min(next, startOf(e.section))
		}
		if startOf(e.section) >= next {
			return false
		}
		entries = append(entries, e)
		return true
	})
	return entries, next
}
