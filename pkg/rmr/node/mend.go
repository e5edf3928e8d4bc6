package node

// A block that does not match its sum is mended from an active member whose bytes do, if need
// be a syncing one: the sum says that they are the right ones. This needs no order against
// the gateway's writes, since it only puts back what the block should hold now. What is not
// mended so fails to read. The gateway then reads another member, and rewrites this one.

import (
	"errors"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// mend mends what it can of blocks that have been read.
func (b *blocks) mend() error {
	whom := everyPeer
	if knockout.Off(knockout.SourceMendsFirst) {
		whom = nobody
	}
	_, err := b.consult(whom)
	if errors.Is(err, errNoSpace) {
		return nil // the good bytes can be served all the same
	}
	return err
}

// mendForPeer is mend for a fetch. It withholds a block that only syncing members have stored
// intact. Once they had fetched it, they would overwrite it for a write that this member
// refuses, and the next assembly would leave no good copy.
func (b *blocks) mendForPeer() error {
	if err := b.mend(); err != nil {
		return err
	}
	if atRisk := b.unstored &^ b.goodElsewhere; atRisk != 0 {
		return errNoSpaceToMend
	}
	return nil
}

var errNoSpaceToMend = wire.Refuse(wire.NoSpace, "has no space to mend a bad block")

// examine records the bad blocks, and mends none.
func (b *blocks) examine() error {
	_, err := b.consult(nobody)
	return err
}

// examineForScrub is examine, and lets a block whose sum is lost pass if the peers are silent.
// The scrub compares it with their copies itself.
func (b *blocks) examineForScrub() error {
	found, err := b.consult(nobody)
	if err != nil {
		return err
	}
	for i := range b.inState(b.failing()&^b.unreadable, store.Unknown).all() {
		if !found.completeHasShown(i) {
			b.leftToScrub |= 1 << i
		}
	}
	return nil
}

// consult records the bad blocks, asks some members for good copies of them, and asks the
// complete ones about the blocks whose sums are lost. It returns what it has heard.
func (b *blocks) consult(whom audience) (*evidence, error) {
	failing := b.failing()
	if err := b.recordBad(failing &^ b.unreadable); err != nil {
		return nil, err
	}
	unknown := b.inState(failing&^b.unreadable, store.Unknown)
	wanted := b.inState(failing, store.Bad) | b.inState(failing, store.Summed)
	if wanted == 0 || whom == nobody {
		wanted = 0
		whom = completePeers
	}
	if wanted|unknown == 0 {
		return new(evidence), nil
	}
	found, err := b.data.member.ask(whom, b.offset(0), int64(len(b.bytes)))
	if err != nil {
		return nil, err
	}
	defer found.free()

	next := slices.Clone(b.entries)
	for i := range unknown.all() {
		if found.bearsOut(i, b.block(i)) {
			next[i] = store.SumEntry{Sum: store.SumOf(b.block(i))}
		}
	}
	var refused error
	for i := range wanted.all() {
		if found.isGoodElsewhere(i) {
			b.goodElsewhere |= 1 << i
		}
		good := b.goodCopy(i, found)
		if good == nil {
			continue
		}
		err := b.overwrite(i, good)
		if errors.Is(err, errNoSpace) {
			b.unstored |= 1 << i
			refused = err
			continue
		}
		if err != nil {
			return nil, err
		}
		next[i].State = store.Summed
	}
	if err := b.record(next); err != nil {
		return nil, err
	}
	return found, refused
}

// goodCopy returns bytes that match the sum of block i, or nil. A peer that has already taken
// the write which is waiting here has the rest of the block right, and this member may have
// the part that the write replaces.
func (b *blocks) goodCopy(i int, found *evidence) []byte {
	sum := b.entries[i].Sum
	if good := found.withSum(i, sum); good != nil || b.replaced.empty() {
		return good
	}
	for id := range found.menders(i).All() {
		theirs, _, _ := found.copies[id].Block(i)
		spliced := slices.Concat(theirs[:b.replaced.from], b.block(i)[b.replaced.from:b.replaced.to], theirs[b.replaced.to:])
		if store.SumOf(spliced) == sum {
			return spliced
		}
	}
	return nil
}

// recordBad notes that some blocks do not match their sums. A crash then does not excuse them.
func (b *blocks) recordBad(failing blockMask) error {
	fresh := b.inState(failing, store.Summed)
	if fresh != 0 {
		// A write-back that has failed looks just like this, and only a flush tells.
		if err := b.data.member.flush(); err != nil {
			return err
		}
	}
	next := slices.Clone(b.entries)
	for i := range fresh.all() {
		next[i].State = store.Bad
		b.data.bad.noteFound(b.offset(i))
	}
	for i := range b.inState(failing, store.Bad).all() {
		b.data.bad.list(b.offset(i)) // it may be from before a restart
	}
	err := b.record(next)
	if errors.Is(err, errNoSpace) {
		return nil
	}
	return err
}

// overwrite durably gives block i another member's bytes, which it keeps even if there is no space.
func (b *blocks) overwrite(i int, good []byte) error {
	copy(b.block(i), good)
	restored := b.unreadable.has(i) && store.SumOf(good) == b.entries[i].Sum
	b.unreadable &^= 1 << i
	if restored {
		if err := b.pinSums(1<<i, b.entries); err != nil {
			return err
		}
	}
	err := b.data.raw.write(b.block(i), b.offset(i), true)
	if err != nil && !errors.Is(err, errNoSpace) {
		return b.data.member.failWrite(err)
	}
	return err
}

// testify answers OpBlocks, and appends the verdicts to p. It takes no lock and mends
// nothing, so members that ask each other never wait for each other. sure says that
// a block which fails its sum is bad, and neither stale nor in the middle of a client's write.
func (c *checkedData) testify(p []byte, off int64, sure bool) []byte {
	span := sums.SpanOf(off, int64(len(p)))
	b := blocks{data: c, span: span, end: off + int64(len(p)), entries: make([]store.SumEntry, span.Len())}
	defer b.free()
	b.read()
	copy(p, b.bytes)
	t := c.table.Load()
	if t == nil || t.Get(span, b.entries) != nil {
		for i := range b.entries {
			b.entries[i].State = store.Unsummed
		}
	}
	for i, e := range b.entries {
		if sure && e.State == store.Summed {
			b.entries[i].State = store.Bad // one that passes is good all the same
		}
	}
	return b.appendVerdicts(p)
}

func (b *blocks) appendVerdicts(p []byte) []byte {
	for i, e := range b.entries {
		verdict := wire.Unchecked
		switch {
		case b.unreadable.has(i):
			verdict = wire.Missing
		case e.State == store.Unsummed:
		case passes(b.block(i), e):
			verdict = wire.Good
		case e.State == store.Bad:
			verdict = wire.Bad
		}
		p = wire.AppendVerdict(p, verdict, e.Sum)
	}
	return p
}

// salvage answers OpSalvage: it reads a piece of which some blocks may be bad for good, and
// appends the verdicts to p.
func (c *checkedData) salvage(p []byte, off int64) (answer []byte, err error) {
	if c.table.Load() == nil {
		if err := c.raw.readOrLocate(p, off); err != nil {
			return nil, err
		}
		return append(p, make([]byte, blocksIn(int64(len(p)))*wire.VerdictLen)...), nil
	}
	err = c.withLocked(sums.SpanOf(off, int64(len(p))), func(b *blocks) error {
		b.read()
		if b.readErr != nil {
			return b.readErr
		}
		if err := b.mendForPeer(); err != nil {
			return err
		}
		failing := b.failing()
		if unexplained := failing &^ b.inState(failing, store.Bad); unexplained != 0 {
			return b.errorAt(unexplained)
		}
		if notLost := failing & b.goodElsewhere; notLost != 0 {
			return b.errorAt(notLost) // the asker can fetch it from another member
		}
		b.copyTo(p, off)
		answer = b.appendVerdicts(p)
		return nil
	})
	return answer, err
}

// inheritBad gives a block the sum of a peer's bad copy, and leaves its bytes. If they
// match, this member has the good copy. Otherwise the block is bad here too, and can still
// be mended when a good copy turns up.
func (c *checkedData) inheritBad(off int64, sum uint32) error {
	return c.withLocked(sums.SpanOf(off, 1), func(b *blocks) error {
		b.read()
		entry := store.SumEntry{Sum: sum}
		if b.unreadable != 0 || !passes(b.block(0), entry) {
			entry.State = store.Bad
		}
		if err := b.table.Reserve(b.span); err != nil {
			return c.tableError(err)
		}
		return b.record([]store.SumEntry{entry})
	})
}

// confirm sums the blocks of a piece that a fetch has found equal to a peer's. own has the
// sums of the bytes that were compared. If the old entries were sure, it counts the other
// blocks that fail them, which the fetch is about to replace.
func (c *checkedData) confirm(off, n int64, own description, equal blockMask, sure bool) error {
	if c.table.Load() == nil || own.sums == nil {
		return nil
	}
	return c.withLocked(sums.SpanOf(off, n), func(b *blocks) error {
		next := slices.Clone(b.entries)
		for i, e := range b.entries {
			if equal.has(i) {
				next[i] = store.SumEntry{Sum: own.sums[i]}
			} else if sure && !own.unreadable.has(i) && e.State == store.Summed && e.Sum != own.sums[i] {
				c.bad.noteFound(b.offset(i))
				c.bad.noteMended(b.offset(i))
			}
		}
		if slices.Equal(next, b.entries) {
			return nil
		}
		if err := b.table.Reserve(b.span); err != nil {
			return c.tableError(err)
		}
		return b.recordWritten(next)
	})
}
