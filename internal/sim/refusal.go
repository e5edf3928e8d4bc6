package sim

// In this scenario one member takes a write, and the others refuse it for lack of space. One of
// those is syncing. It fetches the write and becomes complete before the rest have answered.
// Sometimes the member that took the write is dropped meanwhile. The copies must end up the same.

import (
	"context"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func (w *world) fetchRefusedWrite() {
	p := pick(w, w.pools...)
	if !p.hasSpareCopy() || w.plan.size > longResyncChunks*8192 {
		return
	}
	order := w.rng.Perm(len(w.hosts))
	taker := w.hosts[order[0]]
	behind := w.hosts[order[1]]
	p.must(p.current.open.SetSyncRate(context.Background(), 0))
	p.outdate(behind)

	p.causes.filled = true
	mayAnswer := false
	for _, h := range w.hostsBut(taker) {
		p.storeOn(h).script = refuseFirstBlock(func() bool { return h == behind || mayAnswer })
	}
	p.current.write(0, blockSectors, true)
	w.rt.Sleep(20 * time.Millisecond)
	p.storeOn(behind).script = nil
	p.must(p.current.open.PauseSync(context.Background(), false))
	complete := w.poll(2*time.Second, func() bool { return p.membersIn(rmr.MemberNormal) == len(w.hosts) })
	if complete {
		w.count("members that became complete while a write that they refused was in flight")
	}
	if w.chance(0.5) {
		taker.kill(false)
		w.rt.Sleep(100 * time.Millisecond)
	}
	mayAnswer = true
	w.wake()
	p.current.drain(time.Second)
	p.compareCopies()
	w.converge()
}

// refuseFirstBlock returns the script of a disk that has no space for the pool's first block,
// and says so only when it is ready.
func refuseFirstBlock(ready func() bool) script {
	return func(d *disk, op simdisk.Op, e extent) error {
		if op != simdisk.OpReserve || e.off != dataOffset {
			return nil
		}
		d.holdUntil(ready)
		return syscall.ENOSPC
	}
}
