package disk

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// Zeroing goes in steps, so that it shows progress and can be cancelled.
const (
	punchStep = 1 << 30
	zeroStep  = 64 << 20
	// sweepStep is long, so that a spinning disk seldom turns from reading to writing.
	sweepStep = 8 << 20
	// thinBlock is the least that dm-thin allocates.
	thinBlock = 64 << 10
)

var zeros = sync.OnceValue(func() []byte { return alignedBytes(1<<20, maxSector) })

// Zeroing reports what [Disk.Zero] does without writing data: with punch, free or
// offload a range; without, zero it in place. An answer turns false if the kernel
// refuses what it was expected to do. Zeroing never waits.
func (d *Disk) Zeroing() (punch, inPlace bool) {
	punch = !d.noPunch.Load()
	if d.device {
		// One offload serves both, and only punching tells when the device refuses it.
		return punch, punch && d.zeroRangeIsFast
	}
	return punch, d.zeroRangeIsFast && !d.noZeroRange.Load()
}

// probeFileZeroing punches beyond the end of the file, where there is nothing to lose.
func (d *Disk) probeFileZeroing(size int64) {
	err := d.fallocate(unix.FALLOC_FL_PUNCH_HOLE, roundUp(size, 1<<20), d.block)
	d.noPunch.Store(unsupported(err))
	d.zeroRangeIsFast = d.fs.zeroesInPlace(d.fd)
}

// probeDeviceZeroing asks sysfs, since a device has no range that is safe to try.
// A discard is no substitute for the offload: it need not leave zeros.
func (d *Disk) probeDeviceZeroing(devices []blockDevice) {
	for _, b := range devices {
		most, known := b.limit("write_zeroes_max_bytes")
		d.noPunch.Store(known && most == 0)
		d.zeroRangeIsFast = most > 0
	}
}

// Zero makes a range read as zeros, durably after [Disk.Sync]. With punch it gives
// the space back where it can, and elsewhere writes only over what is not zero, so
// that a thin disk stays thin. Without punch, reserved space stays reserved.
func (d *Disk) Zero(off, n int64, punch bool) error {
	z := zeroer{Disk: d, punch: punch}
	return z.run(context.Background(), off, n)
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
	z := zeroer{Disk: d, punch: true, report: progress, sweeping: true}
	if err := z.run(ctx, 0, size); err != nil {
		return err
	}
	return d.Sync()
}

// zeroer does one call of Zero or ZeroAll.
type zeroer struct {
	*Disk
	punch    bool
	report   func(done, total int64)
	sweeping bool   // over the whole disk
	sweep    []byte // what a sweep reads into
}

func (z *zeroer) run(ctx context.Context, off, n int64) error {
	if err := z.begin(off, n, true); err != nil {
		return z.failAt("zero", off, n, err)
	}
	defer z.leave()
	z.progress.start()
	defer z.progress.finish()
	for at, end := off, off+n; at < end; {
		if err := ctx.Err(); err != nil {
			return z.failAt("zero", off, n, err)
		}
		done, err := z.step(at, end-at)
		if err != nil {
			return z.failAt("zero", at, end-at, err)
		}
		at += done
		z.progress.ticks.Add(1)
		if z.report != nil {
			z.report(at-off, n)
		}
	}
	return nil
}

// step zeroes the start of a range in the best way that works, and returns how much.
func (z *zeroer) step(off, n int64) (int64, error) {
	// A device zeroes only whole sectors. A file system zeroes part of a block in
	// the page cache, which is best not mixed with direct I/O.
	unit := int64(1)
	if z.direct || z.device {
		unit = max(z.sector, z.block)
	}
	if off%unit != 0 || n < unit {
		return z.byWriting(off, min(n, unit-off%unit))
	}
	offload := z.zeroRange
	if z.punch {
		offload = z.punchHole
	}
	done, err := offload(off, roundDown(n, unit))
	// A file system can lack the space to split an extent.
	if unsupported(err) || outOfSpace(err) {
		return z.byWriting(off, n)
	}
	return done, err
}

func (d *Disk) punchHole(off, n int64) (int64, error) {
	if d.noPunch.Load() {
		return 0, errors.ErrUnsupported
	}
	step := int64(punchStep)
	if !d.device {
		step = max(step, roundDown(n/64, punchStep)) // a huge file is mostly holes
	}
	n = upToMultiple(off, n, step)
	err := d.offload(unix.FALLOC_FL_PUNCH_HOLE, off, n)
	if unsupported(err) {
		d.noPunch.Store(true)
	}
	return n, err
}

// zeroRange allocates the holes in a file. On a device without the offload, the kernel writes.
func (d *Disk) zeroRange(off, n int64) (int64, error) {
	if d.noZeroRange.Load() {
		return 0, errors.ErrUnsupported
	}
	n = upToMultiple(off, n, zeroStep)
	err := d.offload(unix.FALLOC_FL_ZERO_RANGE, off, n)
	if unsupported(err) {
		d.noZeroRange.Store(true)
	}
	return n, err
}

// upToMultiple shortens a range so that it crosses no multiple of step. A block
// that was zeroed in two parts would not be freed.
func upToMultiple(off, n, step int64) int64 { return min(n, step-off%step) }

func (d *Disk) offload(mode uint32, off, n int64) error {
	if d.direct {
		held := d.lockWrite(off, n)
		defer d.writes.unlock(held)
	}
	err := d.fallocate(mode, off, n)
	if d.device || unsupported(err) {
		return err
	}
	d.seeks.noteChange(off, n)
	from, to := d.blocks(off, n)
	d.filled.remove(from, to)
	// XFS zeroes a range by freeing it and allocating it again.
	if mode == unix.FALLOC_FL_PUNCH_HOLE || err != nil {
		d.reserved.remove(from, to)
	}
	return err
}

// byWriting skips holes, so it needs no space. The exception is a range that is
// to keep its space on a file system that gives space only to writes.
func (z *zeroer) byWriting(off, n int64) (int64, error) {
	if z.punch || !z.noReserve.Load() {
		length, hole, err := z.extent(off, n)
		if err != nil {
			return 0, err
		}
		if hole {
			return length, nil
		}
		n = length
	}
	if z.punch {
		return z.overwriteData(off, n)
	}
	n = upToMultiple(off, n, int64(len(zeros())))
	return n, z.writeZeros(off, n)
}

// overwriteData reads the start of a range, and writes zeros over the blocks that
// hold anything else. That is the only way to spare the holes of a thin device.
func (z *zeroer) overwriteData(off, n int64) (int64, error) {
	if z.sweeping && z.sweep == nil {
		z.sweep = alignedBytes(sweepStep, maxSector)
	}
	content := z.sweep
	if content == nil {
		buf := getBounce(largeBounce)
		defer buf.free()
		content = buf.b
	}
	n = upToMultiple(off, n, int64(len(content)))
	content = content[:n]
	if err := z.read(content, off); err != nil {
		return n, z.writeZeros(off, n) // which may mend a bad sector
	}
	for at := int64(0); at < n; {
		from, to := z.nextData(content, off, at)
		if err := z.writeZeros(off+from, to-from); err != nil {
			return 0, err
		}
		at = to
	}
	return n, nil
}

// nextData returns the first run of blocks in content[at:] that are not zeros, or
// an empty one at the end. content was read at off. On a device a run takes in
// gaps that are too short to be holes, which saves writes.
func (d *Disk) nextData(content []byte, off, at int64) (from, to int64) {
	unit := max(d.sector, d.block)
	gap := unit
	if d.device {
		gap = max(gap, thinBlock)
	}
	end := int64(len(content))
	from, to = end, end
	for at < end && at-to < gap {
		n := upToMultiple(off+at, end-at, unit)
		if !bytes.Equal(content[at:at+n], zeros()[:n]) {
			from, to = min(from, at), at+n
		}
		at += n
	}
	return from, to
}

// writeZeros may use up the ballast, since a zeroing cannot be refused half-way.
func (d *Disk) writeZeros(off, n int64) error {
	for n > 0 {
		some := min(n, int64(len(zeros())))
		if err := d.writeCached(zeros()[:some], off, mustLand); err != nil {
			return err
		}
		off += some
		n -= some
	}
	return nil
}
