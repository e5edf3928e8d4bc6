package snapshot

import "github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"

// need is a change of the bytes [from, to) that waits until the snapshots can do without them.
type need struct {
	from, to int64
	// zeroes says that it leaves zeros, so that a grain which holds zeros needs no record.
	zeroes bool
	err    error // it has failed

	// No grain before safe is in danger, for as long as newest is the newest snapshot.
	safe   int64
	newest snapindex.ID
}

// endangered returns the grains of a need, from the first that may still lack a copy.
func (s *state) endangered(n *need) run {
	newest := s.index.Newest()
	grains := s.grainsOf(n.from, min(n.to, newest.Size))
	if n.newest != newest.ID {
		n.newest = newest.ID
		n.safe = grains.From
	}
	return run{From: max(n.safe, grains.From), To: grains.To}
}

// nextToCopy returns some grains that a need is waiting for, or an empty run. It moves the
// need past those that are safe.
func (s *state) nextToCopy(n *need) run {
	grains := s.endangered(n)
	if grains.Len() == 0 {
		return run{}
	}
	next := s.index.FirstUncopied(grains, n.newest)
	n.safe = next.From
	return next
}
