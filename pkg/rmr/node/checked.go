package node

// Checksums keep promise P5: a read returns what was written, or an error. This file
// checks what is read, checked_write.go keeps the sums up, mend.go gets good copies of
// bad blocks, and unsure.go deals with the sums that a crash leaves out of date.
//
// A reader first takes no lock. A block that matches its sum is good, whatever else is
// going on. One that does not may merely be in the middle of a write, so the reader
// then locks it and looks again.

import (
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// checkedData is the pool's data with its checksums. For a store of format 1 it passes
// everything through. Its methods are called without the lock.
type checkedData struct {
	raw   dataArea
	table atomic.Pointer[sums.Table] // nil in format 1
	// poolSize is where the last block ends. Its sum takes the rest for zeros.
	poolSize *atomic.Int64
	bad      badBlocks
	member   checkedMember
}

// checkedMember is what checkedData needs of the rest of the member. Each call takes the lock.
type checkedMember interface {
	// ask gathers other members' copies of a range.
	ask(whom audience, off, n int64) (*evidence, error)
	flush() error
	// failWrite takes the member out, and returns the answer to the request.
	failWrite(cause error) error
}

// passes reports whether a block may be believed.
func passes(block []byte, e store.SumEntry) bool {
	if e.State == store.Unsummed || knockout.Off(knockout.ReadsAreChecked) {
		return true
	}
	return e.State != store.Unknown && store.SumOf(block) == e.Sum
}

func allPass(p []byte, entries []store.SumEntry) bool {
	for i, e := range entries {
		if !passes(p[i*store.SumBlock:][:store.SumBlock], e) {
			return false
		}
	}
	return true
}

func isWholeBlocks(off, n int64) bool { return off%store.SumBlock == 0 && n%store.SumBlock == 0 }

// mayReadRaw reports whether a piece can be read from the disk as it is, and then be verified.
func (c *checkedData) mayReadRaw(off, n int64) bool {
	return isWholeBlocks(off, n) || c.table.Load() == nil
}

// tryVerify reports whether a piece that has been read is good, if it can tell without waiting.
func (c *checkedData) tryVerify(p []byte, off int64) bool {
	t := c.table.Load()
	if t == nil {
		return true
	}
	if !isWholeBlocks(off, int64(len(p))) {
		return false // the read began before an upgrade added the table
	}
	var buf [pieceBlocks]store.SumEntry
	span := sums.SpanOf(off, int64(len(p)))
	entries := buf[:span.Len()]
	cached := t.TryGet(span, entries)
	return cached && allPass(p, entries)
}

// verify is tryVerify, and waits for the table.
func (c *checkedData) verify(p []byte, off int64) bool {
	if c.lacksSums(off, int64(len(p))) {
		c.loadSums(off, int64(len(p)))
	}
	return c.tryVerify(p, off)
}

// lacksSums reports whether the sums of a range must be read from the disk.
func (c *checkedData) lacksSums(off, n int64) bool {
	t := c.table.Load()
	return t != nil && !t.IsCached(sums.SpanOf(off, n))
}

func (c *checkedData) loadSums(off, n int64) {
	_ = c.table.Load().Get(sums.SpanOf(off, n), nil) // whoever needs them meets the error again
}

// startLoadingSums is [sums.Table.StartLoad] for a range that lacks its sums.
func (c *checkedData) startLoadingSums(off, n int64, done func(*sched.Batch), b *sched.Batch) bool {
	return c.table.Load().StartLoad(sums.SpanOf(off, n), done, b)
}

// read reads at most a piece, and first mends what is bad in it, if it can.
func (c *checkedData) read(p []byte, off int64) error { return c.readWith(p, off, (*blocks).mend) }

// readForPeer is read for a member that fetches.
func (c *checkedData) readForPeer(p []byte, off int64) error {
	return c.readWith(p, off, (*blocks).mendForPeer)
}

// readUnmended leaves bad blocks as they are, and fails for them.
func (c *checkedData) readUnmended(p []byte, off int64) error {
	return c.readWith(p, off, (*blocks).examine)
}

// readForScrub mends nothing either, so that a scrub can report the bad blocks.
func (c *checkedData) readForScrub(p []byte, off int64) error {
	return c.readWith(p, off, (*blocks).examineForScrub)
}

func (c *checkedData) readWith(p []byte, off int64, treat func(*blocks) error) error {
	if c.mayReadRaw(off, int64(len(p))) {
		if err := c.raw.readOrLocate(p, off); err != nil {
			return err
		}
		good := c.verify(p, off)
		if good {
			return nil
		}
	}
	return c.eachLocked(sums.SpanOf(off, int64(len(p))), func(b *blocks) error {
		b.read()
		if b.readErr != nil {
			return b.readErr
		}
		if err := b.makeGood(treat); err != nil {
			return err
		}
		b.copyTo(p, off)
		return nil
	})
}

// makeGood treats the blocks if any fails, and names the first that fails still.
func (b *blocks) makeGood(treat func(*blocks) error) error {
	if b.failing() == 0 {
		return nil
	}
	if err := treat(b); err != nil {
		return err
	}
	if failing := b.failing() &^ b.leftToScrub; failing != 0 {
		return b.errorAt(failing)
	}
	return nil
}

// holeAt returns the length of the hole at off, or 0. A hole where the table expects data
// is a lost write, and does not count.
func (c *checkedData) holeAt(off, limit int64) int64 {
	return c.checkHole(off, c.raw.holeAt(off, limit))
}

func (c *checkedData) checkHole(off, n int64) int64 {
	t := c.table.Load()
	if t == nil || n == 0 || knockout.Off(knockout.HolesAreChecked) {
		return n
	}
	span := sums.SpanOf(off, n)
	end := (span.From + t.ZeroRun(span)) * store.SumBlock
	return max(0, min(n, end-off))
}

func (c *checkedData) extent(off, limit int64) (n int64, hole bool, err error) {
	n, hole, err = c.raw.extent(off, limit)
	if err != nil || !hole {
		return n, hole, err
	}
	if checked := c.checkHole(off, n); checked > 0 {
		return checked, true, nil
	}
	return min(n, store.SumBlock-off%store.SumBlock), false, nil
}

// save writes the changed sums of the blocks for which wanted is true. The caller then flushes.
func (c *checkedData) save(wanted func(sums.Span) bool) error {
	t := c.table.Load()
	if t == nil {
		return nil
	}
	return c.tableError(t.Save(wanted))
}

func everySpan(sums.Span) bool { return true }
func noSpan(sums.Span) bool    { return false }

// tableError turns an error of the table into the answer to a request.
func (c *checkedData) tableError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sums.ErrUnreadable):
		return wire.Refuse(wire.ReadFailed, "cannot read: %v", err)
	case errors.Is(err, syscall.ENOSPC):
		return errNoSpace
	}
	return c.member.failWrite(err)
}

// report tells a gateway how the checksums stand.
func (c *checkedData) report(s *store.Store) wire.Sums {
	t := c.table.Load()
	if t == nil {
		return wire.Sums{}
	}
	report := c.bad.report()
	report.Table = true
	report.All = s.Summed() == store.AllSummed
	if !report.All {
		report.Upgraded = min(t.Summed(), c.poolSize.Load()/store.SumBlock) * store.SumBlock
	}
	return report
}

// progress changes while the table moves.
func (c *checkedData) progress() uint64 {
	if t := c.table.Load(); t != nil {
		return t.Progress()
	}
	return 0
}

// giveUpUnreadableSums lets a fetch get past a page of the table that cannot be read. Only a
// syncing member may: the error could be a passing one, and a member on its own needs those sums.
func (c *checkedData) giveUpUnreadableSums() {
	if t := c.table.Load(); t != nil {
		t.GiveUpUnreadable()
	}
}

// forget drops the cached sums, saved or not. Nothing may be using the data.
func (c *checkedData) forget(s *store.Store) {
	if t := c.table.Load(); t != nil {
		t.Reset(s)
	}
}
