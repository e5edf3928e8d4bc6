package node

// A write takes four steps, in this order: its intent is made durable, it is recorded
// in the table and the maps, the chunks that it touches are fetched if the member
// lacks them and the write cannot go early, and the data changes. After a crash at any
// point, some map or the intent covers all that may differ.

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The transport delivers a request at most once, and the gateway sends it
// again only in a new epoch, so nobody is waiting for the answer to a repeat.
var errRepeat = wire.Refuse(wire.Invalid, "the slot has seen this write or a later one")

// writer applies writes and zeroings. For a zeroing, p is ignored.
type writer struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	table     *table
	traffic   *traffic
	durable   *durability
	intent    *intent
	syncer    *syncer
	resolver  *resolver
	shortage  *shortage
}

func (w *writer) admit(h *wire.Header, p []byte) (chunks span, err error) {
	limit := int64(wire.MaxZero)
	if h.Op == wire.OpWrite {
		limit = wire.MaxPiece
		if h.Length != int64(len(p)) {
			return span{}, errRange
		}
	}
	if err := w.admission.admit(h.View); err != nil {
		return span{}, err
	}
	if h.Count <= w.table.count(h.Slot) {
		return span{}, errRepeat
	}
	if err := w.meta.checkRange(h, limit); err != nil {
		return span{}, err
	}
	return w.meta.chunksOf(h.Offset, h.Length), nil
}

// recordAtOnce records an admitted write if nothing is then left to do but to hand
// its data to the disk, and reports whether it did.
func (w *writer) recordAtOnce(h *wire.Header, chunks span) bool {
	if h.Op != wire.OpWrite || h.Flags&wire.FlagFUA != 0 {
		return false
	}
	early := w.syncer.mayWriteEarly(h, chunks)
	if !early && (w.syncer.lacks(chunks) || w.resolver.unsure.touches(chunks)) {
		return false
	}
	declared := w.intent.touch(chunks)
	if !declared {
		return false
	}
	w.record(h, chunks)
	if early {
		w.syncer.beginEarly(h, chunks)
	}
	return true
}

// record notes a write whose intent is durable, before any byte of it is written.
func (w *writer) record(h *wire.Header, chunks span) {
	w.table.record(h, chunks)
	if !knockout.Off(knockout.WriteMarksAbsent) {
		for id := range w.meta.out.All() {
			w.meta.mapFor(id).Set(chunks.from, chunks.to)
		}
	}
	w.intent.noteWrite()
	w.traffic.countWrite(h)
	w.syncer.noteRecord()
}

// change is the whole way of a write that may have to wait.
func (w *writer) change(h *wire.Header, p []byte) error {
	chunks, err := w.admitWithIntent(h, p)
	if err != nil {
		w.shortage.note(h, err)
		return err
	}
	w.record(h, chunks)
	if err := w.syncer.demand(h, chunks); err != nil {
		return err
	}
	w.admission.enter()
	defer w.admission.leave()
	if w.syncer.isEarly(h) {
		err := w.apply(h, p, nil) // it needs no old sum, so unsure chunks are left to the fetch
		w.syncer.endEarly(h, err)
		return err
	}
	if err := w.resolver.resolve(chunks, forClient); err != nil {
		return err
	}
	return w.apply(h, p, nil)
}

// admitWithIntent returns when the write's intent is durable. It admits the write anew
// after each wait, in which the member may have been unjoined or the intent cleared.
func (w *writer) admitWithIntent(h *wire.Header, p []byte) (span, error) {
	for {
		chunks, err := w.admit(h, p)
		if err != nil {
			return span{}, err
		}
		declared := w.intent.touch(chunks)
		if declared {
			return chunks, nil
		}
		if err := w.intent.declare(chunks); err != nil {
			return span{}, err
		}
	}
}

// apply changes the data of a recorded write that counts as running. held is its claim, if it has one.
func (w *writer) apply(h *wire.Header, p []byte, held *claim) error {
	if w.admission.is(halted) {
		return w.admission.failure
	}
	early := w.syncer.isEarly(h)
	invariant.Check(early || !w.syncer.lacks(w.meta.chunksOf(h.Offset, h.Length)), "only an early write goes to a chunk that is yet to be fetched")
	fua := h.Flags&wire.FlagFUA != 0
	err := w.mon.unlocked(func() error {
		switch {
		case held != nil:
			err := w.data.raw.write(p, h.Offset, false)
			held.end(p, err)
			return err
		case h.Op == wire.OpWrite && h.Flags&wire.FlagMend != 0:
			return w.data.rewrite(p, h.Offset)
		case h.Op == wire.OpWrite:
			return w.data.write(p, h.Offset, fua)
		case h.Flags&wire.FlagNoHole != 0:
			return w.data.zero(h.Offset, h.Length)
		}
		return w.data.punch(h.Offset, h.Length)
	})
	if errors.Is(err, errNoSpace) {
		w.shortage.note(h, err)
		return err
	}
	if early && wire.CodeOf(err) == wire.ReadFailed {
		w.mon.runUnlocked(w.data.giveUpUnreadableSums) // for the next attempt, as the fetch would have
	}
	if err != nil {
		return w.durable.failUnlessRefusal(err)
	}
	if fua && h.Op == wire.OpWrite {
		return nil
	}
	w.durable.noteWritten()
	if fua {
		return w.durable.flush() // a disk has no durable zeroing
	}
	return nil
}
