package disk

import (
	"bytes"
	"context"
	"sync"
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

// Zero makes a range read as zeros, durably after [Disk.Sync]. With punch it gives
// the space back where it can, and elsewhere writes only over what is not zero, so
// that a thin disk stays thin. Without punch, reserved space stays reserved.
func (d *Disk) Zero(off, n int64, punch bool) error {
	z := zeroer{zeroing: &d.zeroing, punch: punch}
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
	z := zeroer{zeroing: &d.zeroing, punch: true, report: progress, sweeping: true}
	if err := z.run(ctx, 0, size); err != nil {
		return err
	}
	return d.Sync()
}

// zeroer does one call of Zero or ZeroAll.
type zeroer struct {
	*zeroing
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

// byWriting skips holes, so it needs no space. The exception is a range that is
// to keep its space on a file system that gives space only to writes.
func (z *zeroer) byWriting(off, n int64) (int64, error) {
	if z.punch || !z.space.noReserve.Load() {
		length, hole, err := z.holes.extent(off, n)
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
	if err := z.data.read(content, off); err != nil {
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
func (z *zeroer) nextData(content []byte, off, at int64) (from, to int64) {
	unit := max(z.sector, z.block)
	gap := unit
	if z.device {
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
func (z *zeroer) writeZeros(off, n int64) error {
	for n > 0 {
		some := min(n, int64(len(zeros())))
		if err := z.data.writeCached(zeros()[:some], off, mustLand); err != nil {
			return err
		}
		off += some
		n -= some
	}
	return nil
}
