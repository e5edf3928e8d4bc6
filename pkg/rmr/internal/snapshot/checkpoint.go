package snapshot

// A checkpoint begins a new log in the index's other half, so that opening a pool reads little
// more than what the index holds now. Its body is written while commits go on in the old log.
// Then, in one turn, it gets those commits, and its head, and the old head is erased.

import (
	"cmp"
	"errors"
	"iter"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	// minCommitBlocks is how many blocks of commits are not worth a checkpoint.
	minCommitBlocks = 1024
	// bodyBlocks are written at once.
	bodyBlocks = 256
)

var errIndexFull = errors.New("a checkpoint does not fit the index of the snapshots")

type checkpoint struct {
	file  logFile
	since snapindex.Records // committed after it began

	written bool // its body, unless err is set
	err     error
}

func (j *journal) startCheckpointIfDue() {
	f := &j.file
	mostlyCommits := f.Length-f.Checkpoint > max(f.Checkpoint, minCommitBlocks)
	nearlyFull := f.Length > f.capacity()*3/4-reserveBlocks/2
	due := mostlyCommits || nearlyFull
	if j.next != nil || !due || f.Length < j.notBefore {
		return
	}
	c := j.startCheckpoint(f.index, 1-f.which)
	j.tasks.Go(func() {
		j.tasks.Until(func() bool { return c.written || j.tasks.Stopped() })
		err := j.inTurn(func() error {
			if j.next != c {
				return nil // a commit could not wait, and has finished it
			}
			return j.checkpointNow()
		})
		if err != nil {
			j.log.Debug().Err(err).Msg("a checkpoint of the snapshots' index is put off")
		}
	})
}

func (j *journal) startCheckpoint(index wire.Range, which int64) *checkpoint {
	c := &checkpoint{file: logFile{Log: snapindex.NewLog(j.file.Generation+1, j.Runtime.Uint64), index: index, which: which}}
	body := j.index.Checkpoint()
	j.next = c
	j.tasks.Go(func() {
		c.err = j.writeBody(&c.file, body)
		c.written = true
	})
	return c
}

func (j *journal) writeBody(f *logFile, body iter.Seq[[]byte]) error {
	var records snapindex.Records
	for block := range body {
		records = append(records, block)
		if len(records) < bodyBlocks {
			continue
		}
		if err := j.extend(f, records); err != nil {
			return err
		}
		records = nil
	}
	return j.extend(f, records)
}

// extend adds to a log that has no head yet.
func (j *journal) extend(f *logFile, records snapindex.Records) error {
	at := f.offsetOf(f.Length)
	next, blocks := f.Append(records, j.Runtime.Uint64)
	if next.Length+reserveBlocks >= f.capacity() {
		return j.errorf("%w", errIndexFull)
	}
	f.Log = next
	return j.do(weakened(writeRequest(blocks, at), knockout.HeadComesLast))
}

// checkpointNow finishes the checkpoint that is under way, or else makes one.
func (j *journal) checkpointNow() error {
	if err := j.eraseStray(); err != nil {
		j.abandonCheckpoint()
		return err
	}
	old := j.file
	if j.next == nil {
		j.startCheckpoint(old.index, 1-old.which)
	}
	f, err := j.finishCheckpoint()
	if err != nil {
		j.notBefore = old.Length + reserveBlocks
		return err
	}
	j.adopt(f)
	// Left alone, the old head would take over in silence if the new one were ever damaged.
	j.stray = old.offsetOf(0)
	if err := j.eraseStray(); err != nil {
		return err
	}
	// That only saves space.
	_ = j.do(trimRequest(wire.Range{Offset: old.offsetOf(0), Length: max(old.Length, old.allocated) * snapindex.BlockSize}))
	return nil
}

func (j *journal) adopt(f logFile) {
	j.file = f
	j.notBefore = 0
}

// awaitBody ends the checkpoint's time in the background.
func (j *journal) awaitBody() (*checkpoint, error) {
	c := j.next
	j.tasks.Until(func() bool { return c.written || j.tasks.Stopped() })
	j.next = nil
	return c, cmp.Or(j.tasks.Err(), c.err)
}

func (j *journal) abandonCheckpoint() {
	if j.next != nil {
		_, _ = j.awaitBody() // without a head it is nothing
	}
}

// finishCheckpoint returns the new log, which is durable.
func (j *journal) finishCheckpoint() (logFile, error) {
	c, err := j.awaitBody()
	if err != nil {
		return logFile{}, err
	}
	f := c.file
	if knockout.Off(knockout.CheckpointCatchesUp) {
		c.since = nil
	}
	if err := j.extend(&f, c.since); err != nil {
		return logFile{}, err
	}
	if err := j.allocate(&f, reserveBlocks); err != nil {
		return logFile{}, err
	}
	var head []byte
	f.Log, head = f.Head()
	if err := j.do(writeRequest(head, f.offsetOf(0))); err != nil {
		j.doubt(f.offsetOf(0))
		return logFile{}, err
	}
	return f, nil
}

// startOver writes the whole index to a place that has no log which counts. The caller adopts
// the result once a view names that place.
func (j *journal) startOver(index wire.Range) (logFile, error) {
	j.abandonCheckpoint()
	if err := j.eraseStray(); err != nil {
		return logFile{}, err
	}
	// An earlier attempt may have left a head there.
	if err := j.erase(half(index, 1).Offset); err != nil {
		return logFile{}, err
	}
	j.startCheckpoint(index, 0)
	return j.finishCheckpoint()
}
