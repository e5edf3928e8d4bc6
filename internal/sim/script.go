package sim

import "github.com/rmr-nbd/rmr/internal/sim/simdisk"

// script lets a scenario hold up or fail chosen calls of a disk, until the faults stop.
type script func(d *disk, op simdisk.Op, e extent) error

func (d *disk) followScript(op simdisk.Op, e extent) error {
	if d.script == nil {
		return nil
	}
	return d.script(d, op, e)
}

// holdUntil holds a call up, at most until its process or the script ends.
func (d *disk) holdUntil(ready func() bool) {
	d.w.until(func() bool { return ready() || d.proc.dead || d.script == nil })
}

func never() bool { return false }
