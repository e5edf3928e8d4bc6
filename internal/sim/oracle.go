package sim

import (
	"fmt"
	"slices"
)

// oracle knows what each sector may hold, from the client's side alone. A pool
// applies overlapping requests in the order of submission, so each sector has a
// line of versions, and the promises come down to floors on that line.
type oracle struct {
	sectors []sector
	changes []*change // that have not ended
	last    uint32
	now     int // orders events
}

type sector struct {
	versions []*change
	floor    int // a read returns this version or a later one (P2)
	durable  int // the floor after a fresh attach (P1)
	refuted  []int
	torn     int // a power cut may have left garbage in place of the versions before this
}

// change is a write, or with value 0 a zeroing.
type change struct {
	value    uint32
	first    int
	at       []int // its place in each sector's line
	gateway  int   // the number of its attachment
	settled  int   // when it ended without an acknowledgement
	fragile  bool  // it is excused from surviving
	optional bool  // it may do nothing, although it is acknowledged
	released int   // when its client heard of its end, or 0

	submitted    int
	acknowledged bool
}

func newOracle(sectors int) *oracle {
	o := &oracle{sectors: make([]sector, sectors)}
	blank := &change{}
	for i := range o.sectors {
		o.sectors[i].versions = []*change{blank}
	}
	return o
}

func (o *oracle) tick() int {
	o.now++
	return o.now
}

// submit adds a change. One that is doomed must never be seen (P4).
func (o *oracle) submit(gateway, first, n int, zero, doomed bool) *change {
	c := &change{first: first, gateway: gateway, submitted: o.tick()}
	if !zero {
		o.last++
		c.value = o.last
	}
	if doomed {
		return c
	}
	for i := first; i < first+n; i++ {
		s := &o.sectors[i]
		c.at = append(c.at, len(s.versions))
		s.versions = append(s.versions, c)
	}
	o.changes = append(o.changes, c)
	return c
}

// acknowledge raises the floors: attached says that the client is the current one.
func (o *oracle) acknowledge(c *change, durable, attached bool) {
	o.release(c)
	c.acknowledged = true
	for i, at := range c.at {
		s := &o.sectors[c.first+i]
		if durable {
			s.durable = max(s.durable, at)
		}
		if durable || attached && !c.fragile {
			s.floor = max(s.floor, at)
		}
	}
}

// leaveOpen ends a change that may or may not have been applied.
func (o *oracle) leaveOpen(c *change) {
	if c.released == 0 {
		c.settled = o.tick()
	}
	o.release(c)
}

func (o *oracle) release(c *change) {
	c.released = o.tick()
	o.changes = slices.DeleteFunc(o.changes, func(other *change) bool { return other == c })
}

// floors returns the floors of n sectors, for a flush or a read that begins now.
func (o *oracle) floors(first, n int) []int {
	floors := make([]int, n)
	for i := range floors {
		floors[i] = o.sectors[first+i].floor
	}
	return floors
}

func (o *oracle) flushed(floors []int) {
	for i, at := range floors {
		if s := &o.sectors[i]; !s.versions[at].fragile {
			s.durable = max(s.durable, at)
			s.floor = max(s.floor, at)
		}
	}
}

// attach follows an assembly by a new gateway. All that older ones left open is
// decided by now. A fresh client is owed only what was flushed.
func (o *oracle) attach(fresh bool) {
	now := o.tick()
	for _, c := range o.changes {
		c.settled = now
	}
	o.changes = nil
	for i := range o.sectors {
		s := &o.sectors[i]
		if fresh {
			s.floor = s.durable
		}
		for _, c := range s.versions[s.floor:] {
			if c.settled == 0 {
				c.settled = now
			}
		}
	}
}

// excuse lets the changes that are not durable yet be lost in silence.
func (o *oracle) excuse() {
	for i := range o.sectors {
		s := &o.sectors[i]
		for _, c := range s.versions[s.durable+1:] {
			c.fragile = true
		}
		s.floor = s.durable
	}
}

// tear lets a power cut leave garbage in place of what n sectors hold now.
func (o *oracle) tear(first, n int) {
	for i := max(first, 0); i < min(first+n, len(o.sectors)); i++ {
		o.sectors[i].torn = len(o.sectors[i].versions)
	}
}

// read checks what a read returned, and holds the pool to it from then on (P3).
func (o *oracle) read(gateway, first, began int, floors []int, data []byte) error {
	for i, floor := range floors {
		index := first + i
		s := &o.sectors[index]
		value, whole := valueOf(sectorAt(data, i), index)
		if !whole && min(floor, s.floor) < s.torn {
			continue
		}
		if !whole {
			return fmt.Errorf("sector %d holds what nobody wrote there", index)
		}
		if s.versions[floor].fragile {
			floor = min(floor, s.floor)
		}
		lowest, highest := s.find(value, floor)
		if lowest < 0 {
			return s.explain(index, floor, value)
		}
		s.refuteAfter(highest, began)
		s.pin(lowest, highest, gateway)
	}
	return nil
}

// find returns the first and the last version from floor on that has a value, or
// -1. They differ only for zeros.
func (s *sector) find(value uint32, floor int) (lowest, highest int) {
	lowest, highest = -1, -1
	for at := floor; at < len(s.versions); at++ {
		if s.versions[at].value != value || slices.Contains(s.refuted, at) {
			continue
		}
		if lowest < 0 {
			lowest = at
		}
		highest = at
	}
	return lowest, highest
}

// refuteAfter rules out the later versions whose fate was decided before the read began.
func (s *sector) refuteAfter(seen, began int) {
	for at := seen + 1; at < len(s.versions); at++ {
		if c := s.versions[at]; c.settled != 0 && c.settled < began && !slices.Contains(s.refuted, at) {
			s.refuted = append(s.refuted, at)
		}
	}
}

// pin raises the floors to a version that has been read, unless it is still in flight.
func (s *sector) pin(lowest, highest, gateway int) {
	c := s.versions[lowest]
	if c.gateway == gateway && (c.fragile || c.released == 0) {
		return
	}
	s.floor = max(s.floor, lowest)
	// An assembly flushes what it finds, so what an earlier gateway left is durable.
	// Zeros can be either gateway's.
	if s.versions[highest].gateway != gateway {
		s.durable = max(s.durable, lowest)
	}
}

func (s *sector) explain(index, floor int, value uint32) error {
	promise := "P4: it shows a write to a gateway that had been superseded"
	for at, c := range s.versions {
		switch {
		case c.value != value:
		case at >= floor:
			promise = "P3: an earlier read showed that this write had not been applied"
		case at < s.durable:
			promise = "P1: a durable write is gone"
		default:
			promise = "P2: an acknowledged write is gone"
		}
	}
	return fmt.Errorf("%s: sector %d holds write %d, and should hold %d or a later one", promise, index, value, s.versions[floor].value)
}

// durableFloors returns, for each sector, the oldest version that a fresh client may find.
func (o *oracle) durableFloors() []int {
	floors := make([]int, len(o.sectors))
	for i := range floors {
		floors[i] = o.sectors[i].durable
	}
	return floors
}

// lacking returns the sectors in which an image of the pool has no version from its floor on.
func (o *oracle) lacking(image []byte, floors []int) (sectors []int) {
	for i := range len(image) / sectorSize {
		value, whole := valueOf(sectorAt(image, i), i)
		lowest, _ := o.sectors[i].find(value, floors[i])
		if !whole || lowest < 0 {
			sectors = append(sectors, i)
		}
	}
	return sectors
}

// startFrom returns an oracle for a pool that durably holds an image, and has no past.
func (o *oracle) startFrom(image []byte) *oracle {
	next := newOracle(len(o.sectors))
	next.last = o.last
	for i := range len(image) / sectorSize {
		value, _ := valueOf(sectorAt(image, i), i) // a sector that is not whole fails the next read
		next.sectors[i].versions[0] = &change{value: value}
	}
	return next
}
