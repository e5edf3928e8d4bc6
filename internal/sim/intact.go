package sim

// This file judges promise P5. The oracle sees to it that no read returns wrong bytes. Here
// each error must have a cause, and a scrub must bring back each block of which a good copy
// was left.
//
// A copy is tainted from the moment at which it is corrupted until its member overwrites it
// whole. A block is lost once a complete member has read its own tainted copy while no
// active member had a good one. Only a lost block may stay unreadable.

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// harm is what corruption has done to a block since the pool last healed.
type harm struct {
	lost bool
	// patched says that a member has overwritten a part of it, so older copies are no longer current.
	patched bool
	// alone holds the complete members that had no complete peer with a good copy at their last read.
	alone map[*store]bool
}

// forever is the end of a taint that lasts.
const forever = time.Duration(math.MaxInt64)

func (p *pool) noteCorruption(s *store, block int64) {
	p.causes.corrupted = true
	if p.harmed[block] == nil {
		p.harmed[block] = &harm{alone: map[*store]bool{}}
	}
	s.taintedUntil[block] = forever
}

func (s *store) tainted(block int64) bool { return s.taintedUntil[block] == forever }

func (s *store) endTaint(block int64) {
	if s.tainted(block) {
		s.taintedUntil[block] = s.w.rt.Elapsed()
	}
}

// leastSize is the size that a client has last seen.
func (p *pool) leastSize() int64 {
	if p.current == nil {
		return p.w.plan.size
	}
	return p.current.size
}

// harmedIn returns the harmed blocks that a range of the pool touches.
func (p *pool) harmedIn(off, n int64) (blocks []int64) {
	for block := range p.harmed {
		if block*blockSize < off+n && off < (block+1)*blockSize {
			blocks = append(blocks, block)
		}
	}
	slices.Sort(blocks)
	return blocks
}

// covers reports whether a range of the pool holds all of a block.
func (p *pool) covers(off, n, block int64) bool {
	return off <= block*blockSize && off+n >= min((block+1)*blockSize, p.leastSize())
}

func (d *disk) noteOverwritten(e extent) {
	p := d.pool
	off := e.off - dataOffset
	for _, block := range p.harmedIn(off, e.n) {
		if p.covers(off, e.n, block) && d.woundAt(blockOffset(block)) == nil {
			d.endTaint(block)
			continue
		}
		p.harmed[block].patched = true
		if d.tainted(block) {
			d.notePatch(block, d.proc.info(p))
		}
	}
}

// notePatch follows a partial write to a tainted copy. A syncing member that has taken the write
// first then has the only good one, which it may yet lose; see "Limits" in docs/replication.md.
func (s *store) notePatch(block int64, info node.Info) {
	harm := s.pool.harmed[block]
	hasGoodCopy := slices.ContainsFunc(info.Members, func(m node.MemberInfo) bool {
		return m.State == "complete" && !s.pool.storeAt(m.Address).tainted(block)
	})
	// A peer may have become complete since the member asked it.
	if info.State == "complete" && (!hasGoodCopy || harm.alone[s]) && !harm.lost {
		s.w.count("blocks that were partly overwritten while only a syncing member had them good")
		harm.lost = true
	}
}

// noteFailedPatch follows a write that fails here. A syncing member may have taken it all the same.
func (d *disk) noteFailedPatch(e extent) {
	for _, block := range d.pool.harmedIn(e.off-dataOffset, e.n) {
		if d.tainted(block) {
			d.notePatch(block, d.proc.info(d.pool))
		}
	}
}

// noteRead precedes the answer to each read, and to each question for a hole.
func (d *disk) noteRead(e extent) {
	d.forgetOvertakenWounds()
	for _, block := range d.pool.harmedIn(e.off-dataOffset, e.n) {
		if d.tainted(block) {
			d.noteTaintedRead(block, d.proc.info(d.pool))
		}
	}
}

// noteFailedRead keeps corruption from a block that its member cannot read while it is unsure
// of the checksum. The member then gives that up, and may later sum the block as it is.
func (d *disk) noteFailedRead(e extent) {
	if d.proc.dead || e.off < dataOffset || e.n > blockSize {
		return
	}
	if info := d.proc.info(d.pool); info.Pool != "" && info.UnsureBytes == 0 {
		return
	}
	block := blockAt(e.off)
	d.spared = append(d.spared, block)
	if d.woundAt(blockOffset(block)) != nil {
		d.takeBack(block, crashLeftDoubt)
	}
}

const crashLeftDoubt = "a crash has left its checksum in doubt"

func (s *store) noteTaintedRead(block int64, info node.Info) {
	p := s.pool
	x := s.woundAt(blockOffset(block))
	if x != nil && s.cannotDecide(x, info) {
		s.takeBack(block, crashLeftDoubt)
		return
	}
	if x != nil && s.peerShares(x, info) {
		s.takeBack(block, "another member has missed the same write")
		return
	}
	if info.State != "complete" {
		return
	}
	alone := !s.peerServes(block, info)
	p.harmed[block].alone[s] = alone
	if x != nil && s.w.plan.oldShare > 0 && alone {
		s.takeBack(block, "a member of format 1 cannot resync past a lost block")
		return
	}
	hasGoodCopy := s.reviewPeers(block, info)
	if hasGoodCopy {
		return
	}
	if harm := p.harmed[block]; !harm.lost {
		s.w.note("%s: block %d is lost", s.name, block)
		s.w.count("blocks without a good copy")
		harm.lost = true
	}
}

// cannotDecide reports whether a wound may be beyond what a member without a journal can
// tell; see "Limits" in docs/replication.md. A member that is stopping gives no info.
func (s *store) cannotDecide(x *wound, info node.Info) bool {
	if s.pool.staged {
		return false
	}
	if info.Pool == "" {
		return true
	}
	return info.UnsureBytes > 0 && (x.plausible || info.State == "complete")
}

// peerShares reports whether a wound may rightly become the block's value. That is so if the
// write that the disk has dropped was never acknowledged, and the pool settles on the old bytes.
func (s *store) peerShares(x *wound, info node.Info) bool {
	if !x.plausible || s.pool.staged {
		return false
	}
	return slices.ContainsFunc(info.Members, func(m node.MemberInfo) bool {
		mayDecide := m.State == "complete" && info.State == "syncing" || m.State == "syncing" && info.State == "complete"
		return mayDecide && bytes.Equal(x.shown, s.pool.storeAt(m.Address).peek(x.off))
	})
}

// takeBack undoes a wound before its member can see it.
func (s *store) takeBack(block int64, why string) {
	s.w.note("%s: block %d is good again, since %s", s.name, block, why)
	s.w.count("corruption taken back: " + why)
	s.removeWound(blockOffset(block))
	s.endTaint(block)
}

// peerServes reports whether another complete member can read a good copy of a block. With
// any less, a partial write may lose the block, and then it is too late to take the wound back.
func (s *store) peerServes(block int64, info node.Info) bool {
	return slices.ContainsFunc(info.Members, func(m node.MemberInfo) bool {
		peer := s.pool.storeAt(m.Address)
		unreadable := peer.badSector != 0 && blockAt(peer.badSector) == block
		return m.State == "complete" && !peer.tainted(block) && !unreadable
	})
}

// reviewPeers reports whether an active member has a good copy of a block. A syncing one
// that has none may now inherit the bad block, and so is tainted too.
func (s *store) reviewPeers(block int64, info node.Info) (hasGoodCopy bool) {
	truth := s.peek(blockOffset(block))
	for _, m := range info.Members {
		peer := s.pool.storeAt(m.Address)
		switch {
		case peer == s || peer.tainted(block):
		case m.State == "complete":
			hasGoodCopy = true
		case m.State != "syncing":
		case bytes.Equal(truth, peer.peek(blockOffset(block))):
			hasGoodCopy = true
		default:
			peer.taintedUntil[block] = forever
		}
	}
	return hasGoodCopy
}

// explainMissingSum fails the run if no fault can have left a block without a checksum.
func (s *store) explainMissingSum(block int64) {
	causes := s.pool.causes
	if !causes.ioErrors && !causes.corrupted && !s.crashed && !s.tableWounded {
		s.pool.fail("P5: %s claims to have checksums, and has none for block %d", s.name, block)
	}
}

// corruptionExplains reports whether a request that began at start may fail for bad blocks.
func (a *attachment) corruptionExplains(r *rmr.Request, start time.Duration) bool {
	p := a.pool
	n := max(r.Length, int64(len(r.Data)))
	blocks := p.harmedIn(r.Offset, n)
	if r.Op != rmr.OpRead {
		blocks = slices.DeleteFunc(blocks, func(block int64) bool { return p.covers(r.Offset, n, block) })
	}
	if slices.ContainsFunc(blocks, func(block int64) bool { return p.harmed[block].lost }) {
		a.w.count("errors: a lost block")
		return true
	}
	if p.staged || len(blocks) == 0 {
		return false
	}
	// Other faults may keep the members from each other, and from a good copy on one that is syncing.
	for _, m := range a.status().Members {
		if m.State != rmr.MemberNormal {
			continue
		}
		s := p.storeAt(m.Address)
		if !slices.ContainsFunc(blocks, func(block int64) bool { return s.taintedUntil[block] >= start }) {
			return false
		}
	}
	a.w.count("errors: a bad block on each complete member")
	return true
}

// checkAlarms fails the run if a member has called a block bad although none ever was.
func (s *store) checkAlarms(info node.Info) {
	if info.BadBlocks > 0 && !s.pool.causes.corrupted {
		s.pool.fail("P5: %s has found %d bad blocks, and nothing was corrupted", s.name, info.BadBlocks)
	}
}

// heal has a pool at rest repair itself, and overwrites the blocks that are lost. It
// returns false if something came in between.
func (p *pool) heal() bool {
	a := p.current
	a.size = a.status().Size
	result, err := a.open.Scrub(context.Background(), rmr.ScrubConfig{Repair: true})
	if err != nil || a != p.current || !p.atRest() || len(result.Members) != len(dataMembers(a.status())) {
		return false
	}
	var lost []int64
	for _, d := range result.Differences {
		for block := d.Offset / blockSize; block*blockSize < d.Offset+d.Length; block++ {
			switch {
			case p.harmed[block] == nil:
				p.fail("%s: a scrub finds block %d bad on members %v, and it was never corrupted", p.promiseOfScrub(), block, d.Members)
			case d.Repaired:
				p.w.count("blocks that a scrub repaired")
			case d.Majority:
				return false // a member was dropped, or a write came in between
			default:
				lost = append(lost, block)
			}
		}
	}
	for _, block := range lost {
		p.checkLost(block)
	}
	for _, block := range lost {
		overwritten := p.overwrite(block)
		if !overwritten {
			return false
		}
	}
	return p.forgetHarm()
}

// promiseOfScrub names the promise that a difference between copies breaks.
func (p *pool) promiseOfScrub() string {
	if _, differ := p.firstDifference(); differ {
		return "P3"
	}
	return "P5"
}

func (p *pool) firstDifference() (off int64, differ bool) {
	stores := p.memberStores()
	for _, s := range stores[1:] {
		if off, differ := p.difference(stores[0], s, p.current.size); differ {
			return off, true
		}
	}
	return 0, false
}

// difference compares two copies, but for the harmed blocks: a member that inherits a bad
// block keeps its own bytes.
func (p *pool) difference(a, b *store, size int64) (off int64, differ bool) {
	for off < size {
		at, differ := a.medium.FirstDifference(b.medium, dataOffset+off, size-off)
		if !differ {
			break
		}
		if p.harmed[blockAt(at)] == nil {
			return at - dataOffset, true
		}
		off = (blockAt(at) + 1) * blockSize
	}
	return 0, false
}

func (p *pool) memberStores() (stores []*store) {
	for _, m := range dataMembers(p.current.status()) {
		stores = append(stores, p.storeAt(m.Address))
	}
	return stores
}

// checkLost fails the run unless a block that a scrub cannot repair has no good copy.
func (p *pool) checkLost(block int64) {
	harm := p.harmed[block]
	if !harm.lost {
		p.fail("P5: block %d cannot be repaired, although a member always had a good copy", block)
	}
	if harm.patched {
		return
	}
	stores := p.memberStores()
	off := blockOffset(block)
	wounded := slices.IndexFunc(stores, func(s *store) bool { return s.woundAt(off) != nil && s.holdsLatest(block) })
	intact := slices.IndexFunc(stores, func(s *store) bool { return s.woundAt(off) == nil && s.holdsLatest(block) })
	if wounded >= 0 && intact >= 0 {
		p.fail("P5: block %d cannot be repaired, although %s has a good copy", block, stores[intact].name)
	}
}

// holdsLatest reports whether the member has written the last version of a block that was submitted.
func (s *store) holdsLatest(block int64) bool {
	data := s.peek(blockOffset(block))
	first := int(block) * blockSectors
	for i := range min(blockSectors, s.pool.current.sectors()-first) {
		versions := s.pool.oracle.sectors[first+i].versions
		latest := versions[len(versions)-1]
		if value, whole := valueOf(sectorAt(data, i), first+i); !whole || value != latest.value {
			return false
		}
		// Zeros may be those of an older version, if the zeroing was never applied.
		if latest.value == 0 && len(versions) > 1 && !latest.acknowledged {
			return false
		}
	}
	return true
}

// overwriteBlockers does as the status advises, for the lost blocks that a member of format 1 cannot resync past.
func (a *attachment) overwriteBlockers(status rmr.Status) {
	p := a.pool
	for _, block := range slices.Sorted(maps.Keys(p.harmed)) {
		advice := fmt.Sprintf("at pool offset %d: the checksum is wrong; overwrite", block*blockSize)
		blocked := slices.ContainsFunc(status.Members, func(m rmr.MemberStatus) bool { return !m.Checksums && strings.Contains(m.Reason, advice) })
		if blocked && p.harmed[block].lost && p.current == a {
			a.w.count("lost blocks overwritten for a member of format 1")
			first := int(block) * blockSectors
			a.write(first, min(blockSectors, a.sectors()-first), true)
		}
	}
}

// overwrite durably replaces a whole block, and reports whether that was acknowledged.
func (p *pool) overwrite(block int64) bool {
	a := p.current
	first := int(block) * blockSectors
	n := min(blockSectors, a.sectors()-first)
	before := a.succeeded
	if p.w.chance(0.7) {
		a.write(first, n, true)
	} else {
		a.zero(first, n, true)
	}
	a.drain(time.Minute)
	p.w.count("lost blocks overwritten")
	return a.succeeded > before && a == p.current && p.atRest()
}

// adoptSharedWound makes a wound the block's content, if all members show the same and one has
// really written that. A hole does so after a zeroing that reached only them. The oracle still judges the value.
func (s *store) adoptSharedWound(block int64) {
	x := s.woundAt(blockOffset(block))
	if x == nil || !x.plausible {
		return
	}
	stores := s.pool.memberStores()
	differs := func(peer *store) bool { return !bytes.Equal(peer.shown(x.off), x.shown) }
	sound := func(peer *store) bool { return peer.woundAt(x.off) == nil }
	if slices.ContainsFunc(stores, differs) || !slices.ContainsFunc(stores, sound) {
		return
	}
	s.w.count("holes that became the right value")
	s.medium.Poke(x.shown, x.off)
	s.removeWound(x.off)
}

// forgetHarm demands that no member has a wrong block left. From then on none is excused.
func (p *pool) forgetHarm() bool {
	if p.w.failed() {
		return false
	}
	for _, s := range p.memberStores() {
		for _, block := range slices.Sorted(maps.Keys(p.harmed)) {
			s.adoptSharedWound(block)
			if s.woundAt(blockOffset(block)) != nil {
				p.fail("P5: block %d is still wrong on %s after a scrub", block, s.name)
			}
		}
	}
	for _, h := range p.w.hosts {
		s := p.storeOn(h)
		for block := range p.harmed {
			s.removeWound(blockOffset(block)) // the store may be no member
		}
		clear(s.taintedUntil)
	}
	clear(p.harmed)
	return true
}
