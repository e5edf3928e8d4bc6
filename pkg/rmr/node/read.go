package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// reader answers the requests that change no data: those of the gateway, and the
// fetches of other members.
type reader struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	table     *table
	traffic   *traffic
	durable   *durability
	resolver  *resolver
	upgrader  *upgrader
}

func fromPeer(h *wire.Header) bool {
	return h.Op == wire.OpFetch || h.Op == wire.OpHole || h.Op == wire.OpSalvage || h.Op == wire.OpOutline
}

func urgencyOf(h *wire.Header) urgency {
	if fromPeer(h) {
		return forLater
	}
	return forClient
}

func fetchesWhole(h *wire.Header) bool { return h.Op == wire.OpFetch && h.Flags&wire.FlagWhole != 0 }

func (rd *reader) admit(h *wire.Header) error {
	if err := rd.admission.admit(h.View); err != nil {
		return err
	}
	if h.Op == wire.OpFlush {
		return nil
	}
	if needsWholeBlocks(h) && h.Offset%wire.HashBlock != 0 {
		return errRange
	}
	if h.Op == wire.OpBlocks {
		return rd.meta.checkRange(h, wire.MaxPiece) // any copy may help
	}
	if !rd.meta.complete() {
		return errIncomplete
	}
	// A store that was dropped before the asker joined does not know it, and lacks writes.
	if fromPeer(h) && rd.meta.view().ID.Seq < h.Count {
		return errIncomplete
	}
	switch h.Op {
	case wire.OpRead, wire.OpFetch, wire.OpSalvage:
		return rd.meta.checkRange(h, wire.MaxPiece)
	case wire.OpHash:
		return rd.meta.checkRange(h, wire.MaxHash)
	case wire.OpExtent, wire.OpHole, wire.OpSum, wire.OpOutline:
		return rd.meta.checkRange(h, rd.meta.shape.Size)
	}
	return errUnknown(h.Op)
}

func needsWholeBlocks(h *wire.Header) bool {
	return h.Op == wire.OpBlocks || h.Op == wire.OpSalvage || h.Op == wire.OpSum || h.Op == wire.OpOutline
}

// readsAtOnce reports whether an admitted request needs only its data read and verified.
func (rd *reader) readsAtOnce(h *wire.Header) bool {
	plain := h.Op == wire.OpRead || fetchesWhole(h)
	return plain && rd.data.mayReadRaw(h.Offset, h.Length) && !rd.resolver.unsure.touches(rd.meta.chunksOf(h.Offset, h.Length))
}

// prefetchSums reads the checksums of a range beside its data. The caller counts as running,
// and does not hold the lock.
func (rd *reader) prefetchSums(off, n int64) {
	rd.mon.Lock()
	defer rd.mon.Unlock()
	if !rd.admission.joined() {
		return
	}
	rd.admission.enter()
	rd.mon.spawn(func() {
		defer rd.admission.leave()
		rd.mon.runUnlocked(func() { rd.data.loadSums(off, n) })
	})
}

func errUnknown(op wire.Op) error { return wire.Refuse(wire.Unsupported, "unknown operation %d", op) }

// query does an admitted request that counts as running. It leaves n bytes in r's buffer.
func (rd *reader) query(h *wire.Header, r *rtrs.Incoming, reply *wire.Reply) (n int, err error) {
	switch h.Op {
	case wire.OpFlush:
		rd.traffic.Flushes++
		return 0, rd.durable.flush()
	case wire.OpSum:
		return 0, rd.upgrader.sum(h)
	case wire.OpBlocks:
		return rd.testify(h, r), nil
	case wire.OpOutline:
		return rd.outline(h, r, reply)
	case wire.OpRead, wire.OpHash, wire.OpFetch, wire.OpSalvage:
		if err := rd.resolver.resolve(rd.meta.chunksOf(h.Offset, h.Length), urgencyOf(h)); err != nil {
			return 0, err
		}
	}
	rest := rd.meta.shape.Size - h.Offset
	err = rd.mon.unlocked(func() (err error) {
		n, err = rd.fromDisk(h, r, rest, reply)
		return err
	})
	if wire.IsRefusal(err) {
		return 0, err
	}
	if err != nil {
		return 0, rd.failRead(h, err)
	}
	if fromPeer(h) {
		n = rd.appendWrites(h, r.Buffer[:n], reply)
	}
	return n, nil
}

// testify answers a peer that asks for this member's copy of some blocks. The source of an
// assembly does so before it gives those chunks to an alternate, so no write has reached them here.
func (rd *reader) testify(h *wire.Header, r *rtrs.Incoming) (n int) {
	chunks := rd.meta.chunksOf(h.Offset, h.Length)
	sure := rd.admission.is(syncing) && !rd.resolver.unsure.stale.Any(chunks.from, chunks.to)
	rd.mon.runUnlocked(func() { n = len(rd.data.testify(r.Buffer[:h.Length], h.Offset, sure)) })
	return n
}

// outline answers a peer that skims.
func (rd *reader) outline(h *wire.Header, r *rtrs.Incoming, reply *wire.Reply) (n int, err error) {
	if len(r.Data) != keyLen {
		return 0, errNoKey
	}
	hash, err := newHasher(r.Data)
	if err != nil {
		return 0, err
	}
	o := outliner{mon: rd.mon, meta: rd.meta, data: rd.data, resolver: rd.resolver, hash: hash, encoded: r.Buffer[:0]}
	reached := o.outline(h.Offset, h.Offset+h.Length)
	reply.Length = reached - h.Offset
	reply.Data = o.runs
	return rd.appendWrites(h, o.encoded, reply), nil
}

// fromDisk is called without the lock. rest is the length of the store from the request's offset.
func (rd *reader) fromDisk(h *wire.Header, r *rtrs.Incoming, rest int64, reply *wire.Reply) (n int, err error) {
	switch h.Op {
	case wire.OpRead:
		return int(h.Length), rd.data.read(r.Buffer[:h.Length], h.Offset)
	case wire.OpExtent:
		reply.Length, reply.Hole, err = rd.data.extent(h.Offset, h.Length)
		return 0, err
	case wire.OpHole:
		reply.Length = rd.data.holeAt(h.Offset, h.Length)
		return 0, nil
	case wire.OpHash:
		reply.Length = rd.data.holeAt(h.Offset, rest)
		return hashRange(rd.data, h, r, reply.Length)
	case wire.OpFetch:
		reply.Length = rd.data.holeAt(h.Offset, rest)
		return differences(rd.data, h, r, reply)
	case wire.OpSalvage:
		answer, err := rd.data.salvage(r.Buffer[:h.Length], h.Offset)
		return len(answer), err
	}
	return 0, errUnknown(h.Op)
}

// failRead logs ever more rarely, so that a dying disk does not flood the log.
func (rd *reader) failRead(h *wire.Header, cause error) error {
	rd.traffic.Errors++
	if count := rd.traffic.Errors; count&(count-1) == 0 {
		rd.mon.log.Error().Err(cause).Int64("offset", h.Offset).Uint64("errors", count).Msg("cannot read")
	}
	return wire.Refuse(wire.ReadFailed, "cannot read %v", cause)
}

// appendWrites completes the answer to a peer, and returns its length. The table is read
// after the data, so it lists every write that the data may show.
func (rd *reader) appendWrites(h *wire.Header, data []byte, reply *wire.Reply) int {
	reply.Busy = rd.traffic.look(rd.mon.rt.Now())
	return len(rd.table.appendTouching(data, rd.meta.chunksOf(h.Offset, h.Length), h.Count))
}
