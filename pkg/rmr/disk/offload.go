package disk

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Zeroing reports what [Disk.Zero] does without writing data: with punch, free or
// offload a range; without, zero it in place. An answer turns false if the kernel
// refuses what it was expected to do. Zeroing never waits.
func (d *Disk) Zeroing() (punch, inPlace bool) { return d.zeroing.offloads() }

// zeroing has the kernel zero ranges without writing data, and knows whether it can.
type zeroing struct {
	*file
	holes *holeFinder
	data  *dataIO
	space *allocator

	// What the kernel has said that it cannot do.
	noPunch, noZeroRange atomic.Bool
	// zeroRangeIsFast says that FALLOC_FL_ZERO_RANGE is known to write no data.
	zeroRangeIsFast bool
}

func (z *zeroing) offloads() (punch, inPlace bool) {
	punch = !z.noPunch.Load()
	if z.device {
		// One offload serves both, and only punching tells when the device refuses it.
		return punch, punch && z.zeroRangeIsFast
	}
	return punch, z.zeroRangeIsFast && !z.noZeroRange.Load()
}

// probeFile punches beyond the end of the file, where there is nothing to lose.
func (z *zeroing) probeFile(size int64) {
	err := z.fallocate(unix.FALLOC_FL_PUNCH_HOLE, roundUp(size, 1<<20), z.block)
	z.noPunch.Store(unsupported(err))
	z.zeroRangeIsFast = z.fs.zeroesInPlace(z.fd)
}

// probeDevice asks sysfs, since a device has no range that is safe to try.
// A discard is no substitute for the offload: it need not leave zeros.
func (z *zeroing) probeDevice(devices []blockDevice) {
	for _, b := range devices {
		most, known := b.limit("write_zeroes_max_bytes")
		z.noPunch.Store(known && most == 0)
		z.zeroRangeIsFast = most > 0
	}
}

func (z *zeroing) punchHole(off, n int64) (int64, error) {
	if z.noPunch.Load() {
		return 0, errors.ErrUnsupported
	}
	step := int64(punchStep)
	if !z.device {
		step = max(step, roundDown(n/64, punchStep)) // a huge file is mostly holes
	}
	n = upToMultiple(off, n, step)
	err := z.offload(unix.FALLOC_FL_PUNCH_HOLE, off, n)
	if unsupported(err) {
		z.noPunch.Store(true)
	}
	return n, err
}

// zeroRange allocates the holes in a file. On a device without the offload, the kernel writes.
func (z *zeroing) zeroRange(off, n int64) (int64, error) {
	if z.noZeroRange.Load() {
		return 0, errors.ErrUnsupported
	}
	n = upToMultiple(off, n, zeroStep)
	err := z.offload(unix.FALLOC_FL_ZERO_RANGE, off, n)
	if unsupported(err) {
		z.noZeroRange.Store(true)
	}
	return n, err
}

// upToMultiple shortens a range so that it crosses no multiple of step. A block
// that was zeroed in two parts would not be freed.
func upToMultiple(off, n, step int64) int64 { return min(n, step-off%step) }

func (z *zeroing) offload(mode uint32, off, n int64) error {
	if z.direct {
		held := z.data.lockWrite(off, n)
		defer z.data.writes.unlock(held)
	}
	err := z.fallocate(mode, off, n)
	if z.device || unsupported(err) {
		return err
	}
	z.holes.noteZeroing(off, n)
	// XFS zeroes a range by freeing it and allocating it again.
	if mode == unix.FALLOC_FL_PUNCH_HOLE || err != nil {
		z.space.noteFreed(off, n)
	}
	return err
}
