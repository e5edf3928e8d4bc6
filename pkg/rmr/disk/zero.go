package disk

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"
)

// Zeroing goes in steps, so that it shows progress and can be cancelled.
const (
	punchStep = 1 << 30
	zeroStep  = 64 << 20
)

var zeros = sync.OnceValue(func() []byte { return alignedBytes(1<<20, maxSector) })

// Zeroing reports what [Disk.Zero] does without writing data: with punch, free or
// offload a range; without, zero it in place. An answer turns false if the kernel
// refuses what it was expected to do. Zeroing never waits.
func (d *Disk) Zeroing() (punch, inPlace bool) {
	return !d.noPunch.Load(), d.zeroRangeIsFast.Load() && !d.noZeroRange.Load()
}

// probeFileZeroing punches beyond the end of the file, where there is nothing to lose.
func (d *Disk) probeFileZeroing(size int64) {
	err := d.fallocate(unix.FALLOC_FL_PUNCH_HOLE, roundUp(size, 1<<20), d.block)
	d.noPunch.Store(unsupported(err))
	d.zeroRangeIsFast.Store(d.fs.zeroesInPlace(d.fd))
}

// probeDeviceZeroing asks sysfs, since a device has no range that is safe to try.
// A discard is no substitute for the offload: it need not leave zeros.
func (d *Disk) probeDeviceZeroing(devices []blockDevice) {
	for _, b := range devices {
		most, known := b.limit("write_zeroes_max_bytes")
		d.noPunch.Store(known && most == 0)
		d.zeroRangeIsFast.Store(most > 0)
	}
}

// Zero makes a range read as zeros, durably after [Disk.Sync]. With punch it gives
// the space back where it can; without, reserved space stays reserved.
func (d *Disk) Zero(off, n int64, punch bool) error {
	return d.zero(context.Background(), off, n, punch, nil)
}

// ZeroAll durably zeroes the whole disk, by offload where it can. It calls
// progress, unless that is nil, at the start and after each step.
func (d *Disk) ZeroAll(ctx context.Context, progress func(done, total int64)) error {
	size, err := d.Size()
	if err != nil {
		return err
	}
	if progress != nil {
		progress(0, size)
	}
	if err := d.zero(ctx, 0, size, true, progress); err != nil {
		return err
	}
	return d.Sync()
}

func (d *Disk) zero(ctx context.Context, off, n int64, punch bool, report func(done, total int64)) error {
	if err := d.begin(off, n, true); err != nil {
		return d.failAt("zero", off, n, err)
	}
	defer d.leave()
	d.progress.start()
	defer d.progress.finish()
	for at, end := off, off+n; at < end; {
		if err := ctx.Err(); err != nil {
			return d.failAt("zero", off, n, err)
		}
		done, err := d.zeroSome(at, end-at, punch)
		if err != nil {
			return d.failAt("zero", at, end-at, err)
		}
		at += done
		d.progress.ticks.Add(1)
		if report != nil {
			report(at-off, n)
		}
	}
	return nil
}

// zeroSome zeroes the start of a range in the best way that works, and returns how much.
func (d *Disk) zeroSome(off, n int64, punch bool) (int64, error) {
	// A device zeroes only whole sectors. A file system zeroes part of a block in
	// the page cache, which is best not mixed with direct I/O.
	unit := int64(1)
	if d.direct || d.device {
		unit = max(d.sector, d.block)
	}
	if off%unit != 0 || n < unit {
		return d.writeZeros(off, min(n, unit-off%unit))
	}
	if punch && !d.noPunch.Load() {
		step := int64(punchStep)
		if !d.device {
			step = max(step, roundDown(n/64, punchStep)) // a huge file is mostly holes
		}
		step = upToMultiple(off, roundDown(n, unit), step)
		if err := d.offload(unix.FALLOC_FL_PUNCH_HOLE, off, step); unsupported(err) {
			d.noPunch.Store(true)
			if d.device {
				d.zeroRangeIsFast.Store(false) // it is the same offload
			}
		} else if !outOfSpace(err) {
			return step, err
		}
	}
	// On a file, this way would allocate the holes that punching was meant to leave.
	if (d.device || !punch) && !d.noZeroRange.Load() {
		step := upToMultiple(off, roundDown(n, unit), zeroStep)
		if err := d.offload(unix.FALLOC_FL_ZERO_RANGE, off, step); unsupported(err) {
			d.noZeroRange.Store(true)
		} else if !outOfSpace(err) {
			return step, err
		}
	}
	return d.writeZeros(off, n)
}

// upToMultiple shortens a range so that it crosses no multiple of step. A block
// that was zeroed in two parts would not be freed.
func upToMultiple(off, n, step int64) int64 { return min(n, step-off%step) }

func (d *Disk) offload(mode uint32, off, n int64) error {
	if d.direct {
		defer d.writes.unlock(d.lockWrite(off, n))
	}
	err := d.fallocate(mode, off, n)
	if !d.device && !unsupported(err) {
		from, to := d.blocks(off, n)
		d.filled.remove(from, to)
		// XFS zeroes a range by freeing it and allocating it again.
		if mode == unix.FALLOC_FL_PUNCH_HOLE || err != nil {
			d.reserved.remove(from, to)
		}
	}
	return err
}

// writeZeros skips holes, so it needs no space.
func (d *Disk) writeZeros(off, n int64) (int64, error) {
	n, hole, err := d.extent(off, n)
	if err != nil || hole {
		return n, err
	}
	n = upToMultiple(off, n, int64(len(zeros())))
	return n, d.write(d.fd, zeros()[:n], off)
}
