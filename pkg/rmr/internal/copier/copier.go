// Package copier copies one disk to another, whole or only where it has changed, and checks
// that a target holds what the changes build on. It knows disks only by its interfaces, and
// nothing of pools or NBD. The simulator does not run it.
package copier

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
)

const (
	// blockSize is the unit of all requests but the disk's last, and the least run of zeros that is not written.
	blockSize = 4 << 10
	// workers each have one request of up to pieceSize in flight.
	workers   = 32
	pieceSize = 256 << 10
	// maxHole keeps the progress moving, and a cancellation prompt, on a target that zeroes slowly.
	maxHole = 64 << 20
)

// Source is a disk that is read.
type Source interface {
	io.ReaderAt
	Size() int64
	Extent(off, limit int64) (n int64, hole bool, err error)
}

// Target is a disk that is overwritten.
type Target interface {
	Source
	io.WriterAt
	Zero(off, n int64) error
	Flush() error
}

// Config is as rmr.CopyConfig.
type Config struct {
	Progress    func(done, total int64)
	BeforeWrite func() error
	CompareAll  bool
}

func (c Config) report(done, total int64) {
	if c.Progress != nil {
		c.Progress(done, total)
	}
}

// Result counts bytes.
type Result struct {
	Written, Zeroed, Compared int64
}

// Whole makes the start of the target equal to the source.
func Whole(ctx context.Context, to Target, from Source, cfg Config) (Result, error) {
	if err := checkSize(to, from); err != nil {
		return Result{}, err
	}
	c := &copier{to: to, from: from, total: from.Size(), cfg: cfg}
	return c.run(ctx, everything)
}

// Changes takes a target from the older disk to the newer, unless it is seen not to hold the older.
func Changes(ctx context.Context, to Target, inc Increment, cfg Config) (Result, error) {
	if err := checkSize(to, inc.Newer); err != nil {
		return Result{}, err
	}
	total, err := inc.Changed.count(ctx, span{0, inc.Newer.Size()})
	if err != nil {
		return Result{}, err
	}
	compared, err := checkBase(ctx, to, inc, total, cfg)
	if err != nil {
		return Result{}, err
	}
	c := &copier{to: to, from: inc.Newer, total: total, cfg: cfg, result: Result{Compared: compared}}
	return c.run(ctx, inc.Changed)
}

func checkSize(to Target, from Source) error {
	if to.Size() < from.Size() {
		return fmt.Errorf("the target has %d bytes, and needs %d; enlarge it first", to.Size(), from.Size())
	}
	return nil
}

// copier is one copy under way.
type copier struct {
	to    Target
	from  Source
	total int64
	cfg   Config

	mu     sync.Mutex
	done   int64
	result Result
}

// piece is a range for one worker.
type piece struct {
	span
	hole bool
}

// run copies the marked ranges, and flushes.
func (c *copier) run(ctx context.Context, wanted Map) (Result, error) {
	if c.cfg.BeforeWrite != nil {
		if err := c.cfg.BeforeWrite(); err != nil {
			return c.result, err
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c.advance(0, Result{})
	pieces := make(chan piece)
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			if err := c.work(pieces); err != nil {
				fail(err)
			}
		})
	}
	err := wanted.eachMarked(ctx, span{0, c.from.Size()}, func(s span) error { return c.deal(ctx, s, pieces) })
	if err != nil {
		fail(err)
	}
	close(pieces)
	working.Wait()
	if err := context.Cause(ctx); err != nil {
		return c.result, err
	}
	if err := c.to.Flush(); err != nil {
		return c.result, fmt.Errorf("flush the target: %w", err)
	}
	return c.result, nil
}

// deal cuts a range into pieces, and hands them to the workers.
func (c *copier) deal(ctx context.Context, all span, pieces chan<- piece) error {
	data := dataOf(c.from)
	if all.length() <= pieceSize {
		data = everything // Reading it costs no more than asking for its holes.
	}
	return data.each(ctx, all, func(s span, isData bool) error {
		size := int64(maxHole)
		if isData {
			size = pieceSize
		}
		for off := s.from; off < s.to; off += size {
			select {
			case pieces <- piece{span{off, min(off+size, s.to)}, !isData}:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	})
}

func (c *copier) work(pieces <-chan piece) error {
	buf := make([]byte, pieceSize)
	for p := range pieces {
		var err error
		if p.hole {
			err = c.zero(p.span)
		} else {
			err = c.copyData(buf[:p.length()], p.from)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) copyData(buf []byte, off int64) error {
	if err := readFull(c.from, "source", buf, off); err != nil {
		return err
	}
	for len(buf) > 0 {
		n, zeros := firstRun(buf)
		var err error
		if zeros {
			err = c.zero(span{off, off + int64(n)})
		} else {
			err = c.write(buf[:n], off)
		}
		if err != nil {
			return err
		}
		buf = buf[n:]
		off += int64(n)
	}
	return nil
}

func (c *copier) write(data []byte, off int64) error {
	if _, err := c.to.WriteAt(data, off); err != nil {
		return fmt.Errorf("write the target at offset %d: %w", off, err)
	}
	c.advance(int64(len(data)), Result{Written: int64(len(data))})
	return nil
}

// zero leaves the target's holes alone: zeroing one may take space, in a qcow2 file or on a
// disk that cannot punch holes.
func (c *copier) zero(all span) error {
	var zeroed int64
	err := dataOf(c.to).eachMarked(context.Background(), all, func(s span) error {
		zeroed += s.length()
		return c.to.Zero(s.from, s.length())
	})
	if err != nil {
		return fmt.Errorf("zero the target at offset %d: %w", all.from, err)
	}
	c.advance(all.length(), Result{Zeroed: zeroed})
	return nil
}

func (c *copier) advance(done int64, more Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done += done
	c.result.Written += more.Written
	c.result.Zeroed += more.Zeroed
	c.cfg.report(c.done, c.total)
}

// readFull takes all the bytes for success, since an io.ReaderAt may give io.EOF with its last ones.
func readFull(disk Source, role string, buf []byte, off int64) error {
	n, err := disk.ReadAt(buf, off)
	if n < len(buf) {
		return fmt.Errorf("read the %s at offset %d: %w", role, off, err)
	}
	return nil
}

var zeroBlock [blockSize]byte

// startsWithZeros looks at the first block.
func startsWithZeros(p []byte) bool {
	n := min(len(p), blockSize)
	return bytes.Equal(p[:n], zeroBlock[:n])
}

// firstRun returns how far p goes on with blocks that are all zeros, or with blocks that are not.
func firstRun(p []byte) (n int, zeros bool) {
	zeros = startsWithZeros(p)
	n = blockSize
	for n < len(p) && startsWithZeros(p[n:]) == zeros {
		n += blockSize
	}
	return min(n, len(p)), zeros
}
