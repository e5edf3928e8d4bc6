package sim

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var errInjected = fmt.Errorf("injected: %w", syscall.EIO)

// disk is a store as one process has opened it. It gives each call its duration
// and its faults.
type disk struct {
	*simdisk.Handle
	*store
	proc *process
}

func (s *store) open(p *process) *disk {
	d := &disk{store: s, proc: p}
	d.Handle = s.medium.Open(d.hook)
	return d
}

// Zeroing is the optional method by which a node learns whether the disk can punch.
func (d *disk) Zeroing() (punch, inPlace bool) { return d.canPunch, d.canPunch }

// Zero keeps the space on a disk that cannot punch.
func (d *disk) Zero(off, n int64, punch bool) error {
	return d.change(nil, extent{off, n}, func() error { return d.Handle.Zero(off, n, punch && d.canPunch) })
}

func (d *disk) WriteAt(p []byte, off int64) error {
	return d.change(p, extent{off, int64(len(p))}, func() error { return d.Handle.WriteAt(p, off) })
}

func (d *disk) WriteDurable(p []byte, off int64) error {
	return d.change(p, extent{off, int64(len(p))}, func() error { return d.Handle.WriteDurable(p, off) })
}

func (d *disk) TryWriteAt(p []byte, off int64) bool {
	err := d.change(p, extent{off, int64(len(p))}, func() error {
		written := d.Handle.TryWriteAt(p, off)
		if !written {
			return syscall.EAGAIN
		}
		return nil
	})
	return err == nil
}

func (d *disk) ReadAt(p []byte, off int64) error {
	if err := d.Handle.ReadAt(p, off); err != nil {
		d.noteFailedRead(extent{off, int64(len(p))})
		return err
	}
	d.afterRead(p, off)
	return nil
}

func (d *disk) TryReadAt(p []byte, off int64) bool {
	read := d.Handle.TryReadAt(p, off)
	if read {
		d.afterRead(p, off)
	}
	return read
}

func (d *disk) afterRead(p []byte, off int64) {
	d.noteRead(extent{off, int64(len(p))})
	d.showWounds(p, off)
}

func (d *disk) Extent(off, limit int64) (n int64, hole bool, err error) {
	d.unexamined.remove(off, 1)
	n, hole, err = d.Handle.Extent(off, limit)
	if err != nil {
		return 0, false, err
	}
	d.forgetOvertakenWounds()
	if shown, shownAsHole := d.woundedExtent(off, n, hole); shownAsHole {
		d.noteRead(extent{off, shown})
	}
	n, hole = d.woundedExtent(off, n, hole)
	return n, hole, nil
}

func (d *disk) StartReadAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	if !d.w.plan.queues {
		return false
	}
	return d.enqueue(func() error { return d.ReadAt(p, off) }, done)
}

func (d *disk) StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	if !d.w.plan.queues || !d.Reserved(off, int64(len(p))) {
		return false
	}
	return d.enqueue(func() error { return d.WriteAt(p, off) }, done)
}

// enqueue plays the queue of a block device, which is sometimes full.
func (d *disk) enqueue(transfer func() error, done func(error, *sched.Batch)) bool {
	if d.w.chance(0.1) {
		return false
	}
	d.w.count("queued transfers")
	d.w.rt.Go(func() { done(transfer(), nil) })
	return true
}

func (d *disk) hook(op simdisk.Op, off, n int64) error {
	if d.proc.dead {
		return simdisk.ErrKilled
	}
	d.watchResync(op, off, n)
	e := extent{off, n}
	bad := d.badSector != 0 && off <= d.badSector && d.badSector < off+n
	switch op {
	case simdisk.OpTry:
		return d.try(bad)
	case simdisk.OpReserve:
	case simdisk.OpWriteDurable:
		d.durables = append(d.durables, e)
		defer d.endDurable(e)
		d.w.stepTrap(onDurableWrite, d.store)
		d.noteDurableWrite(e)
	default:
		d.w.stepTrap(onDiskCall, d.store)
	}
	d.awaitBrake(op, off)
	d.linger(op)
	if err := d.followScript(op, e); err != nil {
		return err
	}
	return d.outcome(op, e, bad)
}

// try decides whether the cache can take a call at once.
func (d *disk) try(bad bool) error {
	ailing := bad || d.readsHang || d.script != nil || d.host.brake.writeTime > 0 || d.w.rt.Elapsed() < max(d.stuckUntil, d.slowUntil)
	if ailing || d.w.chance(d.w.plan.cacheMisses) {
		return syscall.EAGAIN
	}
	return nil
}

func (d *disk) endDurable(e extent) {
	if i := slices.Index(d.durables, e); i >= 0 && !d.proc.dead {
		d.durables = slices.Delete(d.durables, i, i+1)
	}
}

func (d *disk) linger(op simdisk.Op) {
	w := d.w
	switch {
	case w.stormy && w.chance(w.plan.jitter):
		w.rt.Sleep(w.span(100 * time.Millisecond))
	case op != simdisk.OpReserve:
		w.rt.Sleep(time.Duration(w.rng.IntN(400)) * time.Microsecond)
	}
	if op == simdisk.OpRead && d.readsHang {
		w.until(func() bool { return d.proc.dead || !d.readsHang })
	}
	for !d.proc.dead && w.rt.Elapsed() < d.stuckUntil {
		w.rt.Sleep(200 * time.Millisecond)
	}
	for !d.proc.dead && op == simdisk.OpSync && w.rt.Elapsed() < d.slowUntil {
		d.medium.Tick()
		w.rt.Sleep(200 * time.Millisecond)
	}
}

// outcome decides whether a call fails. bad says that it touches the bad sector.
func (d *disk) outcome(op simdisk.Op, e extent, bad bool) error {
	w := d.w
	switch {
	case d.proc.dead:
		return simdisk.ErrKilled
	case d.failing[op] > 0 && op == simdisk.OpRead && d.tableWounded && d.inTable(e):
		w.count("read errors left out: the table's other copy may be corrupt")
	case d.failing[op] > 0:
		d.failing[op]--
		if op == simdisk.OpWrite || op == simdisk.OpWriteDurable || op == simdisk.OpZero {
			d.noteFailedPatch(e)
		}
		w.note("%s: %v of %d bytes at %d fails", d.name, op, e.n, e.off-dataOffset)
		if op == simdisk.OpSync {
			d.unrecorded = 1 + 3*min(1, len(d.durables))
		}
		return errInjected
	case bad && op == simdisk.OpRead:
		w.count("reads of a bad sector")
		return errInjected
	case bad && op != simdisk.OpReserve && op != simdisk.OpSync:
		d.badSector = 0
	case op == simdisk.OpWriteDurable && e.off < dataOffset && !w.plan.copyOnWrite:
		d.unrecorded = max(d.unrecorded-1, 0)
	}
	return nil
}
