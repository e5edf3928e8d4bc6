package snapshot

// The index is read once, after the pool has assembled. By then every older gateway is fenced,
// and whatever became of its last writes is settled and durable. No request passes before that.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
)

const (
	// readBlocks of the log are read at once.
	readBlocks = 512
	// loadAttempts are made before an index counts as damaged, and not its disks as failing for a moment.
	loadAttempts = 5
)

// loader reads the index.
type loader struct {
	*state
	journal  *journal
	gate     *gate
	sweeper  *sweeper
	rollback *Rollback
}

func (l *loader) run() {
	err := l.load()
	if err != nil {
		l.tasks.Stop(err)
		l.gate.failAll(err)
		return
	}
	l.loaded = true
	l.trouble = nil
	if l.index.Untidy {
		l.sweeper.start()
	}
	if l.index.Rollback != 0 {
		l.rollback.start()
	}
	l.gate.release()
}

// load fails only if the pool has ended.
func (l *loader) load() (err error) {
	l.tasks.Unlocked(func() { l.layout, err = l.Pool.AwaitLayout(context.Background()) })
	if err != nil || !l.hasIndex() {
		return err
	}
	for failures := 0; ; {
		err := l.readIndex()
		if errors.Is(err, snapindex.ErrDamaged) {
			failures++
		}
		if errors.Is(err, snapindex.ErrDamaged) && failures >= loadAttempts {
			err = l.inTurn(func() error { return l.giveUp(err) })
		}
		if err == nil {
			return nil
		}
		if again := l.pauseForRetry(); !again {
			_, refusal := l.Data.Refusal()
			return errors.Join(refusal, l.tasks.Err())
		}
	}
}

// giveUp lets the pool go on without its snapshots, if its policy allows. Their loss is durable
// before any write passes, or they could come back, and show what was written meanwhile.
func (l *loader) giveUp(damage error) error {
	if l.layout.FailWrites {
		l.trouble = fmt.Errorf("%w; to give up all snapshots and go on, set the policy drop-oldest", damage)
		l.tasks.Broadcast()
		return damage
	}
	l.index = snapindex.NewState()
	ledger := l.afterDrop(fmt.Sprintf("all snapshots were dropped, because %v", damage))
	ledger.Untidy = true
	var records snapindex.Records
	records.SetLedger(ledger)
	if err := l.index.Apply(records[0]); err != nil {
		return err
	}
	file, err := l.journal.startOver(l.layout.Index)
	if err != nil {
		l.trouble = fmt.Errorf("%w, and a new one cannot be written: %w", damage, err)
		l.tasks.Broadcast()
		return err
	}
	l.log.Error().AnErr("cause", damage).Msg("dropped all snapshots, so that the pool can go on; check its file system if a rollback was under way")
	return l.adopt(file, l.index)
}

func (l *loader) readIndex() error {
	file, hasRival, err := l.readHeads()
	if err != nil {
		return err
	}
	var readErr error
	var index *snapindex.State
	file.Log, index, err = file.Replay(l.blocks(file, &readErr))
	if readErr != nil {
		return readErr
	}
	if err != nil {
		return err
	}
	if err := l.adopt(file, index); err != nil {
		return err
	}
	if hasRival {
		l.journal.stray = half(file.index, 1-file.which).Offset
	}
	return nil
}

// readHeads returns the log that counts, and whether the other half may have a head too.
func (l *loader) readHeads() (newest logFile, hasRival bool, err error) {
	var files []logFile
	head := make([]byte, snapindex.BlockSize)
	for which := range int64(2) {
		f := logFile{index: l.layout.Index, which: which}
		// The older head is erased before the newer log gets a commit. So if one cannot be read and the other
		// is good, that one is as new as any.
		err := l.do(readRequest(head, f.offsetOf(0)))
		if errors.Is(err, syscall.EIO) {
			hasRival = true
			continue
		}
		if err != nil {
			return newest, false, err
		}
		var ok bool
		f.Log, ok = snapindex.ParseHead(head)
		if ok {
			files = append(files, f)
		}
	}
	if len(files) == 0 {
		return newest, false, fmt.Errorf("%w: its log has no head", snapindex.ErrDamaged)
	}
	newest = slices.MaxFunc(files, func(a, b logFile) int { return cmp.Compare(a.Generation, b.Generation) })
	return newest, hasRival || len(files) > 1, nil
}

// blocks yields a log's blocks behind its head, and nil for one that no member can read. Any other
// error ends it, and is left in failure.
func (l *loader) blocks(f logFile, failure *error) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		buffer := make([]byte, min(readBlocks, f.capacity())*snapindex.BlockSize)
		for from := int64(1); from < f.capacity(); from += readBlocks {
			window := buffer[:min(readBlocks, f.capacity()-from)*snapindex.BlockSize]
			windowErr := l.do(readRequest(window, f.offsetOf(from)))
			at := from
			for block := range slices.Chunk(window, snapindex.BlockSize) {
				err := windowErr
				if errors.Is(err, syscall.EIO) {
					err = l.do(readRequest(block, f.offsetOf(at)))
				}
				if errors.Is(err, syscall.EIO) {
					block = nil
				} else if err != nil {
					*failure = err
					return
				}
				if !yield(block) {
					return
				}
				at++
			}
		}
	}
}

// adopt makes an index the pool's. The cells that it does not use are the free ones.
func (l *loader) adopt(file logFile, index *snapindex.State) error {
	for rest := l.allGrains(); rest.Len() > 0; {
		rest.From = index.Sweep(rest, l.layout.Grain, func(run) {})
	}
	area := cellArea(&l.layout)
	l.cells = cells{floor: area.From}
	free := l.cells.free.Add
	if index.Untidy {
		free = l.cells.release
	}
	if err := snapindex.Gaps(area, index.UsedCells(), free); err != nil {
		return err
	}
	if index.Newest().Size > l.layout.PoolSize || index.Cells > l.layout.Space/l.layout.Grain {
		return fmt.Errorf("%w: it describes more than the pool has room for", snapindex.ErrDamaged)
	}
	l.index = index
	l.journal.adopt(file)
	return nil
}
