package snapindex

import (
	"iter"
	"math"
)

// copied returns those of some grains of a section that have been overwritten since a snapshot.
func (x *Index) copied(section uint32, some mask, id ID) (found mask) {
	x.since(section, id, func(e entry) bool {
		found |= e.grains & some
		return found != some
	})
	return found
}

// FirstUncopied returns the first run, within one section, of the grains that a snapshot still
// shares with the live data. If there is none it returns the empty run at the end of in.
func (x *Index) FirstUncopied(in Run, id ID) Run {
	for section := sectionOf(in.From); startOf(section) < in.To; section++ {
		some := in.within(section)
		for r := range (some &^ x.copied(section, some, id)).runs(startOf(section)) {
			return r
		}
	}
	return Run{in.To, in.To}
}

// Locate yields where a snapshot has each of some grains. Within a section they come in any order.
func (x *Index) Locate(in Run, id ID) iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		for section := sectionOf(in.From); startOf(section) < in.To; section++ {
			for _, c := range x.locate(section, in.within(section), id) {
				if !yield(c) {
					return
				}
			}
		}
	}
}

func (x *Index) locate(section uint32, wanted mask, id ID) (found []Copy) {
	take := func(e entry) bool {
		for c := range e.copies(wanted) {
			found = append(found, c)
		}
		wanted &^= e.grains
		return wanted != 0
	}
	x.since(section, id, take)
	take(entry{section: section, base: Live, grains: wanted})
	return found
}

// Changed reports whether the first of some grains was overwritten after one snapshot and before
// another, which may be Future. All grains up to end are alike in that; later ones may be too.
func (x *Index) Changed(in Run, after, before ID) (end int64, changed bool) {
	first := sectionOf(in.From)
	var marks mask
	x.since(first, after, func(e entry) bool {
		if e.tag < before {
			marks |= e.grains
		}
		return e.tag < before
	})
	for r := range (marks & in.within(first)).runs(startOf(first)) {
		if r.From == in.From {
			return r.To, true
		}
		return r.From, false
	}
	return x.nextChangedSection(first+1, in.To, after, before), false
}

// nextChangedSection returns the start of a section, or limit, before which no entry has a tag in [after, before).
func (x *Index) nextChangedSection(from uint32, limit int64, after, before ID) (end int64) {
	end = limit
	seen := 0
	x.entries.Ascend(entry{section: from, base: math.MinInt64}, func(e entry) bool {
		seen++
		stop := after <= e.tag && e.tag < before || seen > stepEntries || startOf(e.section) >= limit
		if stop {
			end = min(limit, startOf(e.section))
		}
		return !stop
	})
	return end
}

// IsDamaged reports whether a snapshot has a grain that is lost.
func (x *Index) IsDamaged(id ID) bool {
	for section := range x.hasLost {
		for _, c := range x.locate(section, ^mask(0), id) {
			if c.Place == Lost {
				return true
			}
		}
	}
	return false
}

// Below returns copies that take cells below a limit, until they have about most cells, from the
// section of a grain on. next is the grain at which to go on once they have moved, or in.To.
func (x *Index) Below(in Run, limit, most int64) (found []Copy, next int64) {
	entries, next := x.step(in.From, in.To)
	for _, e := range entries {
		if !e.base.IsCell() {
			continue
		}
		if most <= 0 {
			return found, startOf(e.section)
		}
		for c := range e.copies(Run{0, limit - int64(e.base)}.within(0)) {
			found = append(found, c)
			most -= c.Grains.Len()
		}
	}
	return found, next
}
