package sim

// A rollback is all or nothing. The client is quiet from its call until the pool says that it has
// begun. From then on the pool durably holds the snapshot, as far as any client can tell, and the
// oracle starts afresh from that. If the call is cut short first, a read of the whole pool decides.

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func (a *attachment) rollBackToSnapshot() {
	w := a.w
	p := a.pool
	b := &p.album
	shots := b.having(kept)
	// A rollback waits for good for a block that is bad everywhere, and the oracle knows no mixtures.
	if len(shots) == 0 || w.plan.corrupting {
		return
	}
	s := pick(w, shots...)
	b.undecided = true
	defer func() { b.undecided = false }()
	w.within(time.Minute, func() bool { return a.inFlight == 0 && b.calls == 1 })
	image, err := a.readWholeSnapshot(s)
	if err != nil || s.doubtful || s.hasGarbage() || a.inFlight > 0 || b.calls > 1 || !a.alive() || a.doomed() || a.isRollingBack() {
		return
	}
	s.wasTarget = true
	b.rolledBack = true
	w.aim(30)
	var answer error
	answered := false
	w.spawn(func() {
		a.rollbacks++
		answer = a.call("roll back to "+s.name, func(ctx context.Context) error { return a.open.Rollback(ctx, s.name) })
		a.rollbacks--
		a.lastAnswer = w.rt.Elapsed()
		answered = true
	})
	for !answered && !a.isRollingBack() {
		w.rt.Sleep(w.span(100 * time.Millisecond))
	}
	if answered && answer != nil {
		p.judgeRollback(s, image)
		return
	}
	w.count("rollbacks to snapshots")
	p.startFromImage(image)
	w.spawn(a.burst)
}

func (s *shot) hasGarbage() bool {
	for _, seen := range s.seen {
		if seen.garbage {
			return true
		}
	}
	return false
}

func (a *attachment) isRollingBack() bool {
	s := a.status().Snapshots
	return s != nil && s.RollingBackTo != ""
}

func (p *pool) startFromImage(image []byte) {
	p.w.note("%s holds the snapshot", p.name)
	p.oracle = p.oracle.startFrom(image)
}

// readWholeSnapshot returns what it holds, once that has been judged.
func (a *attachment) readWholeSnapshot(s *shot) ([]byte, error) {
	open, err := a.open.OpenSnapshot(context.Background(), s.name)
	if err != nil {
		return nil, err
	}
	image := make([]byte, open.Size())
	_, err = open.ReadAt(image, 0)
	a.judgeSnapshotRead(s, 0, image, err)
	return image, err
}

// judgeRollback demands that the pool holds either all of the snapshot, or what it held before.
func (p *pool) judgeRollback(s *shot, image []byte) {
	w := p.w
	for ; !w.failed(); w.rt.Sleep(500 * time.Millisecond) {
		a := p.current
		if !a.alive() {
			continue
		}
		o := p.oracle
		data := make([]byte, a.status().Size)
		began := o.tick()
		// A rollback whose call has failed can still begin, until the pool has taken a write.
		_, writeErr := a.open.WriteAt(nil, 0)
		_, readErr := a.open.ReadAt(data, 0)
		if errors.Join(writeErr, readErr, a.open.Flush()) != nil || !a.alive() || a.doomed() {
			continue
		}
		w.count("rollbacks that were refused or cut short")
		if bytes.Equal(data, append(image, make([]byte, len(data)-len(image))...)) {
			p.startFromImage(image)
			return
		}
		if err := o.read(a.number, 0, began, o.floors(0, len(data)/sectorSize), data); err != nil {
			a.fail("P6: the pool holds neither snapshot %s nor what it held before the rollback: %w", s.name, err)
		}
		return
	}
}

// isStill reports whether no rollback can be changing the pool.
func (p *pool) isStill(status rmr.Status) bool {
	if !p.album.rolledBack {
		return true
	}
	return !p.album.undecided && status.Snapshots != nil && status.Snapshots.RollingBackTo == ""
}
