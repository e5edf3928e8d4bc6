package sim

// The album judges promise P6, from the client's side alone. Until a sector of a snapshot has been
// read, it may hold any version from the last that was acknowledged before the snapshot was asked
// for, to the last that was submitted before the answer. From its first read on it must not change.

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// album is what the simulator knows of a pool's snapshots.
type album struct {
	begun bool
	shots []*shot // in the order in which they were asked for
	// tight says that the snapshots' space may run out, and mayFail that writes may then fail.
	tight, mayFail bool
	rolledBack     bool // one has been asked for
	recovered      bool // so snapshots may be doubtful
	// undecided is set from the call of a rollback until it is known whether that has begun.
	undecided bool
	calls     int    // of the operator, under way
	onWrite   func() // a trap
}

// shot is one snapshot.
type shot struct {
	name     string
	taker    int // the attachment
	oracle   *oracle
	standing standing
	// Each sector's versions run from oldest, or from safest if that has been excused, to before newest.
	oldest, safest, newest []int
	seen                   []sight
	leastSize              int64
	missed                 bool // the pool has not found it, so it leaves room for another
	doubtful, wasTarget    bool // the latter of a rollback, during which it cannot be dropped
}

// standing says whether the pool must list a snapshot.
type standing int

const (
	beingTaken standing = iota
	kept
	perhaps // a call that would make or delete it has failed, or is under way
	gone
)

type sight struct {
	read, garbage bool
	value         uint32
}

func (b *album) begin(a *attachment) *shot {
	o := a.pool.oracle
	s := &shot{
		name: fmt.Sprintf("s%d", len(b.shots)+1), taker: a.number, oracle: o, leastSize: a.size,
		oldest: o.floors(0, len(o.sectors)), safest: o.durableFloors(), seen: make([]sight, len(o.sectors)),
	}
	b.shots = append(b.shots, s)
	return s
}

// answer ends the time from which a snapshot may hold writes.
func (s *shot) answer(ok bool) {
	for i := range s.oracle.sectors {
		s.newest = append(s.newest, len(s.oracle.sectors[i].versions))
	}
	s.standing = perhaps
	if ok {
		s.standing = kept
	}
}

func (b *album) having(standings ...standing) (shots []*shot) {
	for _, s := range b.shots {
		if slices.Contains(standings, s.standing) {
			shots = append(shots, s)
		}
	}
	return shots
}

// read checks what a read of a snapshot has returned.
func (s *shot) read(first int, data []byte) error {
	for i := range len(data) / sectorSize {
		index := first + i
		value, whole := valueOf(sectorAt(data, i), index)
		now := sight{read: true, garbage: !whole, value: value}
		before := s.seen[index]
		if before.read && before != now {
			return fmt.Errorf("P6: snapshot %s has changed: sector %d held write %d, and holds %d (whole: %v)", s.name, index, before.value, value, whole)
		}
		lowest, _ := s.find(index, value)
		mayBeTorn := s.oracle.sectors[index].torn > s.safest[index]
		if whole && lowest < 0 || !whole && !mayBeTorn {
			return fmt.Errorf("P6: sector %d of snapshot %s holds write %d (whole: %v), and should hold %d or one that was submitted before the answer",
				index, s.name, value, whole, s.oracle.sectors[index].versions[s.oldest[index]].value)
		}
		s.seen[index] = now
	}
	return s.checkOrder()
}

// find returns the first and the last of a sector's possible versions that have a value, or -1.
func (s *shot) find(index int, value uint32) (lowest, highest int) {
	versions := s.oracle.sectors[index].versions
	from := s.oldest[index]
	if versions[from].fragile {
		from = s.safest[index]
	}
	lowest, highest = -1, -1
	for at := from; at < s.newest[index]; at++ {
		if versions[at].value != value {
			continue
		}
		if lowest < 0 {
			lowest = at
		}
		highest = at
	}
	return lowest, highest
}

// checkOrder demands that the snapshot has each write that was acknowledged before one that it has was submitted.
func (s *shot) checkOrder() error {
	var latest, firstLacking *change
	for index, seen := range s.seen {
		if !seen.read || seen.garbage {
			continue
		}
		versions := s.oracle.sectors[index].versions
		lowest, highest := s.find(index, seen.value)
		if latest == nil || versions[lowest].submitted > latest.submitted {
			latest = versions[lowest]
		}
		for _, c := range versions[highest+1 : s.newest[index]] {
			acknowledged := c.gateway == s.taker && c.acknowledged && !c.fragile
			if acknowledged && (firstLacking == nil || c.released < firstLacking.released) {
				firstLacking = c
			}
		}
	}
	if firstLacking != nil && firstLacking.released < latest.submitted {
		return fmt.Errorf("P6: snapshot %s has write %d, and lacks write %d, which was acknowledged before that", s.name, latest.value, firstLacking.value)
	}
	return nil
}

// checkList compares the list of a pool at rest with what the operator has been told.
func (p *pool) checkList(list []rmr.SnapshotInfo, status rmr.Status) error {
	olderIsKept := false
	for _, s := range p.album.shots {
		i := slices.IndexFunc(list, func(info rmr.SnapshotInfo) bool { return info.Name == s.name })
		switch {
		case i >= 0 && s.standing == gone:
			return fmt.Errorf("P6: snapshot %s was gone, and is back", s.name)
		case i >= 0:
			olderIsKept = olderIsKept || !s.wasTarget
			if err := p.checkInfo(s, list[i]); err != nil {
				return err
			}
			s.standing = kept
			continue
		case s.standing == kept && (olderIsKept || !p.mayHaveDropped(status)):
			return fmt.Errorf("P6: snapshot %s is lost: %v", s.name, status.Warnings)
		case s.standing == kept:
			p.w.count("snapshots that were dropped")
		}
		s.standing = gone
	}
	return nil
}

func (p *pool) checkInfo(s *shot, info rmr.SnapshotInfo) error {
	s.doubtful = info.State == rmr.SnapshotDoubtful
	switch {
	case info.Size < s.leastSize, s.doubtful && !p.album.recovered, info.State == rmr.SnapshotDamaged && !p.mayBeUnreadable():
		return fmt.Errorf("P6: snapshot %s is listed as %+v", s.name, info)
	case info.State != rmr.SnapshotReady:
		p.w.count("snapshots that were " + string(info.State))
	}
	return nil
}

// mayHaveDropped reports whether the pool had cause to drop a snapshot, and says that it has.
func (p *pool) mayHaveDropped(status rmr.Status) bool {
	hasCause := p.album.tight || p.causes.filled || p.mayBeUnreadable()
	return hasCause && status.Snapshots != nil && status.Snapshots.Dropped > 0
}

func (p *pool) mayBeUnreadable() bool {
	return (p.causes.ioErrors || p.causes.corrupted) && p.w.plan.victim == nil
}

// afterRecovery lets the pool have the snapshots of an earlier time. Those that it calls ready must still be right.
func (b *album) afterRecovery() {
	b.recovered = true
	for _, s := range b.shots {
		s.standing = perhaps
		s.doubtful = true // until the next list
	}
}
