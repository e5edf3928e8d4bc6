package snapshot

// The index in memory changes only after the records that say so are durable.
//
// A write that fails may have been applied all the same. A block of the log that counts on disk
// and not in memory would come to life at the next start: it could name a snapshot for which
// nothing was copied, or cells that have been used again. So such a block is erased before
// anything else is changed, the pool's data included.

import (
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// allocationBlocks is how far ahead of its end the log takes space on the members' disks.
const allocationBlocks = 256

// journal writes the log. Its methods need the turn.
type journal struct {
	*state
	file logFile
	// stray is the offset of a block that must be erased before the log goes on, or 0. inDoubt
	// says that writing or erasing it has failed.
	stray   int64
	inDoubt bool

	next *checkpoint // under way, or nil
	// notBefore is the length that the log must reach before a checkpoint that has failed is tried again.
	notBefore int64
}

// logFile is a log in its half of an index.
type logFile struct {
	snapindex.Log
	index     wire.Range
	which     int64 // half
	allocated int64 // blocks
}

func (f *logFile) offsetOf(block int64) int64 {
	return half(f.index, f.which).Offset + block*snapindex.BlockSize
}

func (f *logFile) capacity() int64 { return half(f.index, f.which).Length / snapindex.BlockSize }

// commit makes records durable, and then applies them. It leaves the log's reserve alone.
func (j *journal) commit(records snapindex.Records) error {
	if err := j.prepare(int64(len(records))); err != nil {
		return err
	}
	return j.write(records, knockout.RecordIsDurable)
}

// commitToFree may use the reserve, so that a snapshot can be deleted when the disks are full.
func (j *journal) commitToFree(records snapindex.Records) error {
	if err := j.eraseStray(); err != nil {
		return err
	}
	err := j.prepare(int64(len(records)))
	fits := j.file.Length+int64(len(records)) <= j.file.capacity()
	if err != nil && (j.inDoubt || !fits) {
		return err
	}
	return j.write(records, knockout.DeletionIsDurable)
}

// prepare makes sure that the log can take so many blocks, and then still has its reserve.
func (j *journal) prepare(blocks int64) error {
	if err := j.eraseStray(); err != nil {
		return err
	}
	if j.file.Length+blocks+reserveBlocks > j.file.capacity() {
		if err := j.checkpointNow(); err != nil {
			return err
		}
	}
	return j.allocate(&j.file, blocks+reserveBlocks)
}

// allocate has the members' disks set space aside for blocks behind the end of a log.
func (j *journal) allocate(f *logFile, blocks int64) error {
	if f.Length+blocks <= f.allocated {
		return nil
	}
	from := max(f.Length, f.allocated)
	to := min(f.Length+max(blocks, allocationBlocks), f.capacity())
	err := j.do(&datapath.Request{
		Op: datapath.Zero, Offset: f.offsetOf(from), Length: (to - from) * snapindex.BlockSize, NoHole: true, Beyond: true, Expendable: true,
	})
	if err != nil {
		return err
	}
	f.allocated = to
	return nil
}

func (j *journal) write(records snapindex.Records, rule knockout.Rule) error {
	at := j.file.offsetOf(j.file.Length)
	next, blocks := j.file.Append(records, j.Runtime.Uint64)
	invariant.Check(j.stray == 0 && next.Length <= j.file.capacity(), "the log has no stray block, and has room")
	if err := j.do(weakened(writeRequest(blocks, at), rule)); err != nil {
		j.doubt(at)
		return err
	}
	j.file.Log = next
	for _, block := range records {
		err := j.index.Apply(block)
		invariant.Check(err == nil, "the log holds only records that apply")
		if j.next != nil {
			j.next.since.Add(block)
		}
	}
	j.startCheckpointIfDue()
	return nil
}

func (j *journal) doubt(block int64) {
	if knockout.Off(knockout.FailedRecordIsErased) {
		return
	}
	j.stray = block
	j.inDoubt = true
}

func (j *journal) eraseStray() error {
	if j.stray == 0 {
		return nil
	}
	if err := j.erase(j.stray); err != nil {
		j.inDoubt = true
		return err
	}
	j.stray = 0
	j.inDoubt = false
	return nil
}

// erase prefers a write, since a durable zeroing costs the members a whole flush.
func (j *journal) erase(block int64) error {
	err := j.do(writeRequest(make([]byte, snapindex.BlockSize), block))
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return j.do(&datapath.Request{Op: datapath.Zero, Offset: block, Length: snapindex.BlockSize, Beyond: true, FUA: true})
}

// weakened lets a write be lost, if a rule is knocked out.
func weakened(r *datapath.Request, rule knockout.Rule) *datapath.Request {
	if knockout.Off(rule) {
		r.FUA = false
		r.Expendable = true
	}
	return r
}
