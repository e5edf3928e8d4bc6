package node

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// An outline ends with the run that takes it past one of these bounds. The asker's writes to
// the range are waiting meanwhile.
const (
	maxOutlineData = 1 << 20
	maxOutlineTime = 50 * time.Millisecond
)

// outliner makes one outline for a peer: where a range has data, and the hashes of that data.
type outliner struct {
	mon      *monitor
	meta     *metadata
	data     *checkedData
	resolver *resolver
	hash     hasher

	encoded   []byte
	runs      uint32
	dataBytes int64
}

// outline describes as much of [off, end) as it can within the bounds, and returns where it has
// stopped. It stops before a run that gives any trouble, which is left to a fetch.
func (o *outliner) outline(off, end int64) (reached int64) {
	deadline := o.mon.rt.Now().Add(maxOutlineTime)
	at := off
	for at < end && o.dataBytes < maxOutlineData && o.mon.rt.Now().Before(deadline) {
		var run wire.Range
		o.mon.runUnlocked(func() { run = o.data.nextRun(at, end) })
		o.resolver.noteHole(at, run.Offset)
		if run.Length == 0 {
			return end
		}
		if err := o.addRun(run); err != nil {
			return run.Offset
		}
		at = run.Offset + run.Length
	}
	return at
}

// addRun resolves the run's chunks first, since an alternate takes the outline as leave to change
// its copy. The holes between the runs need none of that: they pass their sums, and so are
// never overruled.
func (o *outliner) addRun(run wire.Range) error {
	if !knockout.Off(knockout.OutlineResolves) {
		if err := o.resolver.resolve(o.meta.chunksOf(run.Offset, run.Length), forLater); err != nil {
			return err
		}
	}
	return o.mon.unlocked(func() error {
		buf := link.NewBuffer()
		defer buf.Free()
		if err := o.data.readUnmended(buf[:run.Length], run.Offset); err != nil {
			return err
		}
		o.encoded = wire.AppendRunHead(o.encoded, run.Offset, run.Length)
		o.encoded = o.hash.append(o.encoded, buf[:run.Length])
		o.runs++
		o.dataBytes += run.Length
		return nil
	})
}
