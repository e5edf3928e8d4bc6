package sim

import (
	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func (p *process) openDisk() node.Disk {
	handle := p.medium.Open(p.hook)
	if p.w.plan.queues {
		return queuedDisk{handle, p.w}
	}
	return handle
}

// queuedDisk has a queue, as a block device has, which is sometimes full.
type queuedDisk struct {
	*simdisk.Handle
	w *world
}

func (d queuedDisk) StartReadAt(p []byte, off int64, done func(bool, *sched.Batch), _ *sched.Batch) bool {
	return d.start(func() bool { return d.ReadAt(p, off) == nil }, done)
}

func (d queuedDisk) StartWriteAt(p []byte, off int64, done func(bool, *sched.Batch), _ *sched.Batch) bool {
	return d.start(func() bool { return d.Reserve(off, int64(len(p))) == nil && d.WriteAt(p, off) == nil }, done)
}

func (d queuedDisk) start(transfer func() bool, done func(bool, *sched.Batch)) bool {
	if d.w.chance(0.1) {
		return false
	}
	d.w.count("queued transfers")
	d.w.rt.Go(func() { done(transfer(), nil) })
	return true
}
