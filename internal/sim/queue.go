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

func (d queuedDisk) StartReadAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	return d.start(func() error { return d.ReadAt(p, off) }, done)
}

func (d queuedDisk) StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	return d.Reserved(off, int64(len(p))) && d.start(func() error { return d.WriteAt(p, off) }, done)
}

func (d queuedDisk) start(transfer func() error, done func(error, *sched.Batch)) bool {
	if d.w.chance(0.1) {
		return false
	}
	d.w.count("queued transfers")
	d.w.rt.Go(func() { done(transfer(), nil) })
	return true
}
