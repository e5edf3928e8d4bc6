package snapindex

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const modelGrains = 3*SectionGrains + 5

var everyGrain = Run{0, modelGrains}

// model keeps whole images, where the index keeps differences. A value of 0 is zeros.
type model struct {
	state  *State
	log    Records // since the start
	free   RunSet
	live   [modelGrains]int
	cells  map[int64]int
	images map[ID][modelGrains]int
	writes int
}

func (m *model) commit(t *rapid.T, records Records) {
	for _, block := range records {
		if err := m.state.Apply(block); err != nil {
			t.Fatal(err)
		}
		m.log.Add(block)
	}
}

func (m *model) store(value int) Place {
	if value == 0 {
		return Zeros
	}
	cell := m.free.First(0).From
	m.free.Remove(Run{cell, cell + 1})
	m.cells[cell] = value
	return Place(cell)
}

func drawRun(t *rapid.T) Run {
	from := rapid.Int64Range(0, modelGrains-1).Draw(t, "from")
	return Run{from, rapid.Int64Range(from+1, modelGrains).Draw(t, "to")}
}

func (m *model) write(t *rapid.T) {
	r := drawRun(t)
	newest := m.state.Newest().ID
	for newest != 0 && m.state.FirstUncopied(r, newest).Len() > 0 {
		grain := m.state.FirstUncopied(r, newest).From
		var records Records
		records.Copied(Copy{Run{grain, grain + 1}, newest, m.store(m.live[grain])})
		m.commit(t, records)
	}
	for grain := r.From; grain < r.To; grain++ {
		m.writes++
		m.live[grain] = m.writes
	}
}

func (m *model) take(t *rapid.T) {
	id := m.state.Last + 1
	var records Records
	records.Take(Snapshot{ID: id, Name: fmt.Sprint(id), Size: modelGrains})
	m.commit(t, records)
	m.images[id] = m.live
}

func (m *model) delete(t *rapid.T) {
	if len(m.images) == 0 {
		t.Skip()
	}
	id := rapid.SampledFrom(m.state.Snapshots).Draw(t, "doomed").ID
	var records Records
	records.Delete(id)
	m.commit(t, records)
	delete(m.images, id)
}

func (m *model) release(cells Run) {
	m.free.Add(cells)
	for cell := cells.From; cell < cells.To; cell++ {
		delete(m.cells, cell)
	}
}

func (m *model) sweep(t *rapid.T) {
	m.state.Sweep(everyGrain, 1, m.release)
	needed := map[int]bool{}
	for _, image := range m.images {
		for grain, value := range image {
			if value != 0 && value != m.live[grain] {
				needed[value] = true
			}
		}
	}
	if int(m.state.Cells) != len(needed) || len(m.cells) != len(needed) {
		t.Fatalf("%d cells are counted and %d taken, and %d are needed", m.state.Cells, len(m.cells), len(needed))
	}
}

func (m *model) move(t *rapid.T) {
	copies, _ := m.state.Below(everyGrain, modelGrains+rapid.Int64Range(0, 100).Draw(t, "limit"), 50)
	for _, c := range copies {
		var records Records
		for i := range c.Grains.Len() {
			grain := c.Grains.From + i
			records.Moved(Copy{Run{grain, grain + 1}, c.Tag, m.store(m.cells[c.Cells().From+i])})
		}
		m.commit(t, records)
	}
	for _, c := range copies {
		m.release(c.Cells())
	}
}

// reload reads the log, which it may first replace with a checkpoint.
func (m *model) reload(t *rapid.T) {
	records := m.log
	if rapid.Bool().Draw(t, "checkpoint") {
		records = slices.Collect(m.state.Checkpoint())
	}
	m.sweep(t)
	m.state = NewState()
	m.log = nil
	m.commit(t, records)
	m.state.Sweep(everyGrain, 1, func(Run) {})
	m.free = RunSet{}
	if err := Gaps(Run{modelGrains, maxCell}, m.state.UsedCells(), m.free.Add); err != nil {
		t.Fatal(err)
	}
}

func (m *model) check(t *rapid.T) {
	ids := slices.Sorted(maps.Keys(m.images))
	for i, id := range ids {
		image := m.live
		for c := range m.state.Locate(everyGrain, id) {
			for n := range c.Grains.Len() {
				if c.Place != Live {
					image[c.Grains.From+n] = m.cells[int64(c.Place.Plus(n))]
				}
			}
		}
		if image != m.images[id] {
			t.Fatalf("snapshot %d has changed", id)
		}
		if i > 0 {
			m.checkChanges(t, ids[i/2], id)
		}
	}
}

func (m *model) checkChanges(t *rapid.T, older, newer ID) {
	for rest := everyGrain; rest.Len() > 0; {
		end, changed := m.state.Changed(rest, older, newer)
		if end <= rest.From || end > rest.To {
			t.Fatalf("the extent from %d ends at %d", rest.From, end)
		}
		for ; rest.From < end; rest.From++ {
			if differs := m.images[older][rest.From] != m.images[newer][rest.From]; differs != changed {
				t.Fatalf("grain %d between %d and %d: changed is %v", rest.From, older, newer, changed)
			}
		}
	}
}

func TestIndexAgainstWholeImages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{state: NewState(), cells: map[int64]int{}, images: map[ID][modelGrains]int{}}
		m.free.Add(Run{modelGrains, maxCell})
		t.Repeat(map[string]func(*rapid.T){
			"write": m.write, "take": m.take, "delete": m.delete, "sweep": m.sweep, "move": m.move, "reload": m.reload, "": m.check,
		})
	})
}

func TestRunSetAgainstBools(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set RunSet
		var has [modelGrains + 1]bool
		for range 20 {
			r := drawRun(t)
			add := rapid.Bool().Draw(t, "add")
			set.Remove(r)
			if add {
				set.Add(r)
			}
			for cell := r.From; cell < r.To; cell++ {
				has[cell] = add
			}
			from := drawRun(t).From
			var want Run
			if i := int64(slices.Index(has[from:], true)); i >= 0 {
				want = Run{from + i, from + i + int64(slices.Index(has[from+i:], false))}
			}
			if got := set.First(from); got != want {
				t.Fatalf("the first run from %d is %v, want %v", from, got, want)
			}
		}
	})
}
