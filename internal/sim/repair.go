package sim

// In this scenario a member cannot read a block, of the pool or of a snapshot, and the power fails
// while the block is being repaired. Afterwards no other member shows its copy in time. No client
// was writing, so no garbage is excused.

import (
	"bytes"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

// repair is the state of the scenario.
type repair struct {
	victim     *store
	unreadable extent // the first block that the victim is asked for
	written    extent // what it is writing, once it has begun
}

func (w *world) tearRepair() {
	p := pick(w, w.pools...)
	read := p.prepareRead()
	r := &repair{victim: p.storeOn(w.hosts[0])} // the next source, since all lose their caches
	p.causes.ioErrors = true
	r.victim.script = r.failUntilRewritten
	read()
	begun := w.within(time.Second, func() bool { return r.written.n > 0 })
	if begun {
		r.cutPower()
		r.silencePeers()
		p.awaitAssembly()
		read()
		w.rt.Sleep(3 * time.Second)
	}
	w.converge()
}

// prepareRead makes some data durable, and returns a function that starts a read of it.
func (p *pool) prepareRead() (read func()) {
	w := p.w
	n := pick(w, 1, blockSectors, hotSectors)
	w.beginAlbums()
	p.current.write(0, hotSectors, false)
	p.quieten()
	if w.plan.snapshots {
		p.current.takeSnapshot()
		p.current.write(0, hotSectors, false)
		p.quieten()
	}
	shots := p.album.having(kept)
	if len(shots) > 0 {
		return func() { p.current.readSnapshot(shots[0], 0, n) }
	}
	return func() { p.current.read(0, n) }
}

// failUntilRewritten is the victim's script. It holds the rewrite up until the power fails.
func (r *repair) failUntilRewritten(d *disk, op simdisk.Op, e extent) error {
	if op == simdisk.OpRead && r.unreadable.n == 0 && d.inData(e) {
		r.unreadable = extent{blockOffset(blockAt(e.off)), blockSize}
	}
	switch {
	case !e.overlaps(r.unreadable):
	case op == simdisk.OpRead:
		return errInjected
	case op == simdisk.OpWriteDurable:
		r.written = e
		d.w.wake()
		d.holdUntil(never)
	}
	return nil
}

// cutPower may tear the rewrite, which must cost no block that could be read.
func (r *repair) cutPower() {
	s := r.victim
	w := s.w
	w.count("repairs that a power cut interrupted")
	from := r.unreadable.off + blockSize - dataOffset
	to := max(from, r.written.off+r.written.n-dataOffset)
	before := s.data(to)[from:]
	s.medium.PowerCut(w.rng, true)
	if !bytes.Equal(before, s.data(to)[from:]) {
		s.pool.fail("P1: the repair of block %d has destroyed another on %s", blockAt(r.unreadable.off), s.name)
	}
	s.durables = nil // so that the oracle is not told of the tear
	s.script = nil
	for _, h := range w.hosts {
		h.powerCut()
	}
	s.pool.current.gateway.crash(false)
}

// silencePeers holds up the others' reads of the block until the faults stop.
func (r *repair) silencePeers() {
	s := r.victim
	for _, h := range s.w.hostsBut(s.host) {
		s.pool.storeOn(h).script = func(d *disk, op simdisk.Op, e extent) error {
			if op == simdisk.OpRead && e.overlaps(r.unreadable) {
				d.holdUntil(never)
			}
			return nil
		}
	}
}
