// Package scrub compares the copies of a pool by their hashes, and repairs those that
// differ. It uses only the data path, which orders its requests against writes. It
// knows nothing of views.
package scrub

import (
	"bytes"
	"context"
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// depth is the number of ranges that are hashed at once.
const depth = 4

// Scrub is one pass over a pool.
type Scrub struct {
	Data *datapath.Path
	Size int64
	Key  wire.ID // of the hashes
	// Repair overwrites the copies that differ from the majority or, where there is none, from Trust.
	Repair bool
	Trust  int
	Found  func(Difference)

	// Checked is how far it has come. Compared starts as the complete members, and loses
	// those that miss a range.
	Checked  int64
	Compared wire.Set

	// needsAll ends a step before the first range that a member misses.
	needsAll bool
}

// Difference is a range in which copies differ, or cannot be read.
type Difference struct {
	Offset, Length int64
	// Bad members differ from the majority. Without one, all are bad.
	Bad                wire.Set
	Majority, Repaired bool
	Unreadable         bool // on every member
}

// Step checks the next few ranges, and skips what is a hole on every member.
func (s *Scrub) Step(ctx context.Context) error {
	var batch []*datapath.Request
	for off := s.Checked; off < s.Size && len(batch) < depth; off += wire.MaxHash {
		batch = append(batch, s.hashRequest(off, min(wire.MaxHash, s.Size-off)))
	}
	if err := s.Data.Do(ctx, batch...); err != nil {
		return err
	}
	for _, r := range batch {
		q := r.Inquiry
		if q.Answered == 0 {
			return nil // those that were asked have been dropped; the next step asks again
		}
		missing := s.Compared &^ q.Answered
		s.Compared &^= missing
		if missing != 0 && s.needsAll {
			return nil
		}
		if err := s.compare(ctx, r); err != nil {
			return err
		}
		hole := s.Size - r.Offset
		for id := range q.Answered.All() {
			hole = min(hole, q.Replies[id].Length/wire.HashBlock*wire.HashBlock)
		}
		s.Checked = max(s.Checked, r.Offset+max(r.Length, hole))
	}
	return nil
}

func (s *Scrub) hashRequest(off, length int64) *datapath.Request {
	q := &datapath.Inquiry{Key: s.Key}
	blocks := (length + wire.HashBlock - 1) / wire.HashBlock
	for id := range wire.Everyone.All() {
		q.Hashes[id] = make([]byte, blocks*wire.HashLen)
	}
	return &datapath.Request{Op: datapath.Hash, Offset: off, Length: length, Beyond: true, Inquiry: q}
}

// compare goes through the runs of blocks that have one verdict.
func (s *Scrub) compare(ctx context.Context, r *datapath.Request) error {
	verdictAt := func(at int64) verdict { return judge(r.Inquiry, at/wire.HashBlock, s.Trust) }
	for from := int64(0); from < r.Length; {
		v := verdictAt(from)
		to := from + wire.HashBlock
		for to < r.Length && to-from < wire.MaxPiece && verdictAt(to) == v {
			to += wire.HashBlock
		}
		if v.bad != 0 {
			if err := s.report(ctx, r.Offset+from, min(to, r.Length)-from, v); err != nil {
				return err
			}
		}
		from = to
	}
	return nil
}

func (s *Scrub) report(ctx context.Context, off, length int64, v verdict) error {
	d := Difference{Offset: off, Length: length, Bad: v.bad, Majority: v.majority, Unreadable: v.unreadable}
	if s.Repair && v.good != 0 {
		q := &datapath.Inquiry{From: v.good, To: v.bad &^ v.good}
		r := &datapath.Request{Op: datapath.Repair, Offset: off, Beyond: true, Inquiry: q}
		r.SetData(make([]byte, length))
		if err := s.Data.Do(ctx, r); err != nil && !errors.Is(err, syscall.EIO) {
			return err
		}
		d.Repaired = q.Answered == q.To
	}
	s.Found(d)
	return nil
}

// verdict says who has a block wrong, and who right.
type verdict struct {
	good, bad  wire.Set
	majority   bool
	unreadable bool // on every member
}

func judge(q *datapath.Inquiry, block int64, trust int) verdict {
	hash := func(id int) []byte { return q.Hashes[id][block*wire.HashLen:][:wire.HashLen] }
	var readable wire.Set
	for id := range q.Answered.All() {
		if !bytes.Equal(hash(id), wire.Unreadable[:]) {
			readable |= wire.One(id)
		}
	}
	v := verdict{bad: q.Answered, unreadable: readable == 0}
	for id := range readable.All() {
		var same wire.Set
		for other := range readable.All() {
			if bytes.Equal(hash(id), hash(other)) {
				same |= wire.One(other)
			}
		}
		if 2*same.Len() > readable.Len() {
			return verdict{good: same, bad: q.Answered &^ same, majority: true}
		}
		if id == trust {
			v.good = same
		}
	}
	return v
}
