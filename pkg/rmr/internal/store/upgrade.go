package store

// SumPlace returns where the table of checksums lies, as last committed.
func (s *Store) SumPlace() SumPlace { return s.committed().area.sums() }

// Summed returns the number of blocks, from the start, that an upgrade has gone through,
// as last committed. It is [AllSummed] for a store that was made with checksums.
func (s *Store) Summed() int64 { return s.committed().summed }

// SetSummed has the next state record carry a higher [Store.Summed]. The table must be
// durable up to there. The caller holds its mutex.
func (s *Store) SetSummed(blocks int64) { s.summed = max(s.summed, blocks) }

// SumPlaceAfterUpgrade returns where a store of format 1 would get its table. The disk
// must reach to its end.
func (s *Store) SumPlaceAfterUpgrade() SumPlace { return s.committed().upgraded().area.sums() }

func (sb superblock) upgraded() superblock {
	sb.Checksums = true
	sb.area = newArea(sb.area.off, sb.area.bits, sb.Header)
	sb.reach = max(sb.reach, sb.area.end())
	return sb
}

// PrepareUpgrade returns a commit that gives the store format 2, with no block summed.
// The place of the table must durably read as zeros. A crash leaves a good store of
// either format. [Store.FinishChange] follows the commit.
func (s *Store) PrepareUpgrade(state []byte, count uint64) *Commit {
	c := s.PrepareState(state, count)
	c.upgrade = true
	return c
}
