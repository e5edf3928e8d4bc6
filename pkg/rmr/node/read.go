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
	data      dataArea
	admission *admission
	table     *table
	traffic   *traffic
	durable   *durability
}

func fromPeer(h *wire.Header) bool { return h.Op == wire.OpFetch || h.Op == wire.OpHole }

func fetchesWhole(h *wire.Header) bool { return h.Op == wire.OpFetch && h.Flags&wire.FlagWhole != 0 }

func (rd *reader) admit(h *wire.Header) error {
	if err := rd.admission.admit(h.View); err != nil {
		return err
	}
	if h.Op == wire.OpFlush {
		return nil
	}
	if !rd.meta.complete() {
		return errIncomplete
	}
	// A store that was dropped before the asker joined does not know it, and lacks writes.
	if fromPeer(h) && rd.meta.view().ID.Seq < h.Count {
		return errIncomplete
	}
	switch h.Op {
	case wire.OpRead, wire.OpFetch:
		return rd.meta.checkRange(h, wire.MaxPiece)
	case wire.OpHash:
		return rd.meta.checkRange(h, wire.MaxHash)
	case wire.OpExtent, wire.OpHole:
		return rd.meta.checkRange(h, rd.meta.shape.Size)
	}
	return errUnknown(h.Op)
}

func errUnknown(op wire.Op) error { return wire.Refuse(wire.Unsupported, "unknown operation %d", op) }

// query does an admitted request that counts as running. It leaves n bytes in r's buffer.
func (rd *reader) query(h *wire.Header, r *rtrs.Incoming, reply *wire.Reply) (n int, err error) {
	if h.Op == wire.OpFlush {
		rd.traffic.Flushes++
		return 0, rd.durable.flush()
	}
	rest := rd.meta.shape.Size - h.Offset
	err = rd.mon.unlocked(func() (err error) {
		n, err = rd.fromDisk(h, r, rest, reply)
		return err
	})
	if wire.CodeOf(err) == wire.Invalid {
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

// fromDisk is called without the lock. rest is the length of the store from the request's offset.
func (rd *reader) fromDisk(h *wire.Header, r *rtrs.Incoming, rest int64, reply *wire.Reply) (n int, err error) {
	switch h.Op {
	case wire.OpRead:
		return int(h.Length), rd.data.readOrLocate(r.Buffer[:h.Length], h.Offset)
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
