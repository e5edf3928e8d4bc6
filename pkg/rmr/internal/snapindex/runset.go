package snapindex

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tidwall/btree"
)

// RunSet is a set of cells. Its memory follows the number of runs. The zero value is empty.
type RunSet struct {
	starts btree.Map[int64, int64] // by the run's end
}

// Add takes a run that shares no cell with the set.
func (s *RunSet) Add(r Run) {
	if r.Len() == 0 {
		return
	}
	if from, joins := s.starts.Delete(r.From); joins {
		r.From = from
	}
	if next := s.First(r.To); next.Len() > 0 && next.From == r.To {
		r.To = next.To
	}
	s.starts.Set(r.To, r.From)
}

// Remove takes any run.
func (s *RunSet) Remove(r Run) {
	for {
		part := s.First(r.From)
		if part.Len() == 0 || part.From >= r.To {
			return
		}
		from, _ := s.starts.Delete(part.To)
		if from < r.From {
			s.starts.Set(r.From, from)
		}
		if r.To < part.To {
			s.starts.Set(part.To, r.To)
		}
	}
}

// Last returns the last run of cells from one on, or an empty run.
func (s *RunSet) Last(from int64) Run {
	end, start, _ := s.starts.Max()
	return Run{max(start, from), end}
}

// First returns the first run of cells from one on, or an empty run.
func (s *RunSet) First(from int64) (first Run) {
	s.starts.Ascend(from+1, func(end, start int64) bool {
		first = Run{max(start, from), end}
		return false
	})
	return first
}

// Gaps yields the cells of an area that are not used. It fails if one is used twice, or outside the area.
func Gaps(area Run, used iter.Seq[Run], yield func(Run)) error {
	from := area.From
	for _, r := range slices.SortedFunc(used, func(a, b Run) int { return cmp.Compare(a.From, b.From) }) {
		if r.From < from || r.To > area.To {
			return damaged("cell %d is used twice, or lies outside the snapshot space", r.From)
		}
		yield(Run{from, r.From})
		from = r.To
	}
	yield(Run{from, area.To})
	return nil
}
