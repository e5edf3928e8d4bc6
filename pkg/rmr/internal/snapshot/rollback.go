package snapshot

// A rollback first records its snapshot in the ledger. From then on no client's request passes,
// under this gateway or the next, until the pool durably equals that snapshot, and the
// ledger says so. It is made of ordinary overwrites, so newer snapshots get their copies. After a
// crash it starts again from the top, which repeats some writes and changes nothing else.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
)

// maxRollbackLooks bounds the questions to the index for one step.
const maxRollbackLooks = 256

var errAbandoned = errors.New("the rollback has been abandoned")

// Rollback writes a snapshot back. Its exported methods are safe for concurrent use.
type Rollback struct {
	*state
	journal *journal
	gate    *gate
	copier  *copier

	current *rollingBack // or nil
}

// rollingBack is one rollback. A later one to the same snapshot starts afresh, since clients may have written meanwhile.
type rollingBack struct {
	target   snapindex.Snapshot
	done     int64 // grains
	finished bool
}

// To makes the pool hold what a snapshot holds. Once that has begun it goes on, whatever To returns.
func (r *Rollback) To(ctx context.Context, name string) error {
	return r.command(ctx, func() error {
		var job *rollingBack
		err := r.inTurn(func() error {
			err := r.begin(ctx, name)
			job = r.current
			return err
		})
		r.gate.release()
		if err != nil {
			return err
		}
		if err := r.tasks.Wait(context.Background(), func() bool { return r.current != job || r.trouble != nil }); err != nil {
			return err
		}
		if job.finished {
			return nil
		}
		return cmp.Or(r.trouble, r.errorf("%w", errAbandoned))
	})
}

// Abandon is the way out of a rollback that cannot go on, as when no member can read a part of its snapshot.
func (r *Rollback) Abandon(ctx context.Context) error {
	return r.command(ctx, func() error {
		defer r.gate.release()
		return r.inTurn(func() error {
			if r.current == nil {
				return r.errorf("no rollback is under way")
			}
			if r.trouble == nil {
				return r.checkNoRollback()
			}
			if err := r.journal.commitToFree(r.ledgerWith(0)); err != nil {
				return err
			}
			r.current = nil
			r.trouble = nil
			r.log.Error().Msg("a rollback has been abandoned; the pool holds a mixture of old and new data")
			return nil
		})
	})
}

func (r *Rollback) begin(ctx context.Context, name string) error {
	target, err := r.named(name)
	if err != nil {
		return err
	}
	if r.index.Rollback == target.ID {
		return nil
	}
	if err := r.checkNoRollback(); err != nil {
		return err
	}
	if r.index.IsDamaged(target.ID) {
		return r.errorf("snapshot %s is damaged, so the pool cannot be rolled back to it; copy out what can be read", name)
	}
	if err := r.checkRoom(&target); err != nil {
		return err
	}
	// A caller that has given up may let clients write again. Those writes must come after the rollback, if there is one.
	if err := ctx.Err(); err != nil {
		return err
	}
	r.gate.paused = true
	defer func() { r.gate.paused = false }()
	if err := r.record(target.ID, knockout.RollbackIsJournalled); err != nil {
		return err
	}
	r.start()
	return nil
}

func (s *state) checkNoRollback() error {
	if target, ok := s.index.Find(s.index.Rollback); ok {
		return s.errorf("it is being rolled back to snapshot %s; wait until that has finished", target.Name)
	}
	return nil
}

// checkRoom refuses a rollback that would cost a snapshot, or get stuck. The newest snapshot needs a
// copy of each grain that is written back, and that it still shares with the live data.
func (r *Rollback) checkRoom(target *snapindex.Snapshot) error {
	newest := r.index.Newest()
	var cells int64
	for rest := r.grainsOf(0, target.Size); rest.Len() > 0; {
		end, changed := r.index.Changed(rest, target.ID, newest.ID)
		if changed {
			cells += r.countUncopied(run{From: rest.From, To: end})
		}
		rest.From = end
		r.yieldLock()
	}
	for off := target.Size; off < newest.Size; {
		length, hole, err := r.extent(off, min(newest.Size-off, math.MaxInt32+1))
		if err != nil {
			return err
		}
		if !hole {
			cells += r.countUncopied(r.grainsOf(off, off+length))
		}
		off += length
	}
	r.copier.sweeper.await()
	if cells > r.freeCells() {
		return r.errorf("a rollback to %s needs up to %d bytes of snapshot space for the newer snapshots, and %d are free; "+
			"enlarge the snapshot space, or delete those snapshots", target.Name, cells*r.layout.Grain, r.freeCells()*r.layout.Grain)
	}
	return nil
}

func (r *Rollback) countUncopied(grains run) (n int64) {
	for grains.Len() > 0 {
		uncopied := r.index.FirstUncopied(grains, r.index.Newest().ID)
		n += uncopied.Len()
		grains.From = uncopied.To
	}
	return n
}

// ledgerWith returns the record of the snapshot to which the pool is being rolled back, or of 0.
func (r *Rollback) ledgerWith(id snapindex.ID) (records snapindex.Records) {
	ledger := r.index.Ledger
	ledger.Rollback = id
	records.SetLedger(ledger)
	return records
}

func (r *Rollback) record(id snapindex.ID, rule knockout.Rule) error {
	if err := r.journal.prepare(1); err != nil {
		return err
	}
	return r.journal.write(r.ledgerWith(id), rule)
}

// start carries out the rollback that the ledger names.
func (r *Rollback) start() {
	target, _ := r.index.Find(r.index.Rollback)
	job := &rollingBack{target: target}
	r.current = job
	r.log.Info().Str("snapshot", target.Name).Msg("rolling back")
	r.tasks.Go(func() {
		for {
			err := r.carryOut(job)
			if err == nil {
				break
			}
			if r.current != job {
				return
			}
			r.trouble = fmt.Errorf("%w; the rollback to %s goes on when it can, and all I/O waits for that; "+
				"if it never can, abandon it, which leaves the pool with a mixture of old and new data", err, target.Name)
			r.tasks.Broadcast()
			if again := r.pauseForRetry(); !again {
				return
			}
		}
		r.log.Info().Str("snapshot", target.Name).Msg("rolled back")
		r.gate.release()
	})
}

// carryOut goes on from where the last attempt has stopped.
func (r *Rollback) carryOut(job *rollingBack) error {
	size := job.target.Size
	for end := r.grainsOf(0, size).To; job.done < end; {
		if r.current != job {
			return errAbandoned
		}
		next, err := r.step(job, run{From: job.done, To: end})
		if err != nil {
			return err
		}
		job.done = next
		r.trouble = nil
	}
	// What the pool has gained since becomes zeros, as it was when it was gained.
	if err := r.overwrite(job, &datapath.Request{Op: datapath.Zero, Offset: size, Length: r.layout.PoolSize - size}); err != nil {
		return err
	}
	return r.inTurn(func() error {
		if r.current != job {
			return errAbandoned
		}
		if err := r.record(0, knockout.RecordIsDurable); err != nil {
			return err
		}
		job.finished = true
		r.current = nil
		r.trouble = nil
		return nil
	})
}

// step writes back a batch of the grains that have changed, and returns the grain at which to go on.
func (r *Rollback) step(job *rollingBack, rest run) (next int64, err error) {
	target := &job.target
	var reads, changes []*datapath.Request
	var size int64
	for looks := 0; rest.Len() > 0 && looks < maxRollbackLooks && size < batchBytes; looks++ {
		end, changed := r.index.Changed(rest, target.ID, snapindex.Future)
		if changed {
			var zeros bool
			end, zeros = r.zerosOrData(target.ID, run{From: rest.From, To: end})
			from, to := rest.From*r.layout.Grain, min(end*r.layout.Grain, target.Size)
			change := &datapath.Request{Op: datapath.Zero, Offset: from, Length: to - from}
			if !zeros {
				change.Op = datapath.Write
				change.Data = make([]byte, to-from)
			}
			parts, err := r.reads(target, change.Data, from)
			if err != nil {
				return 0, err
			}
			reads = append(reads, parts...)
			changes = append(changes, change)
			size += to - from
		}
		rest.From = end
	}
	if err := r.do(reads...); err != nil {
		return 0, err
	}
	return rest.From, r.overwrite(job, changes...)
}

// overwrite durably changes the live data, as a client would.
func (r *Rollback) overwrite(job *rollingBack, changes ...*datapath.Request) error {
	var needs []*need
	for _, c := range changes {
		c.FUA = true
		weakened(c, knockout.RollbackIsDurable)
		needs = append(needs, &need{from: c.Offset, to: c.Offset + c.Length, zeroes: c.Op == datapath.Zero})
	}
	if knockout.Off(knockout.RollbackCopies) {
		needs = nil
	}
	for _, n := range needs {
		for r.nextToCopy(n).Len() > 0 {
			err := r.inTurn(func() error {
				r.copier.runRound(func() []*need { return needs })
				return n.err
			})
			if err != nil {
				return err
			}
		}
	}
	if r.current != job {
		return errAbandoned
	}
	return r.do(changes...)
}
