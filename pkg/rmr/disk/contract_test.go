package disk

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const testSize = 2 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func mustOpen(t testing.TB, path string, o Options) *Disk {
	t.Helper()
	d, err := Open(path, o)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func fill(b byte, n int64) []byte { return bytes.Repeat([]byte{b}, int(n)) }

func wantContent(t testing.TB, d *Disk, off int64, want []byte) {
	t.Helper()
	got := fill(0xee, int64(len(want))) // a read that does nothing must not pass for zeros
	if must(t, d.ReadAt(got, off)); !bytes.Equal(got, want) {
		t.Fatalf("%d bytes at %d are wrong", len(want), off)
	}
}

// queued reports whether the disk's queue has done a transfer.
func queued(start func([]byte, int64, func(error, *sched.Batch), *sched.Batch) bool, p []byte, off int64) bool {
	result := make(chan error, 1)
	return start(p, off, func(err error, _ *sched.Batch) { result <- err }, nil) && <-result == nil
}

// testContract checks what every disk promises, on one of testSize zeros.
func testContract(t *testing.T, d *Disk) {
	testAgainstAModel(t, d)
	testNeighbours(t, d)
	testBounds(t, d)
	var done, total int64
	must(t, d.ZeroAll(context.Background(), func(a, b int64) { done, total = a, b }))
	if done != testSize || total != testSize {
		t.Fatalf("ZeroAll ended at %d of %d", done, total)
	}
	wantContent(t, d, 0, make([]byte, testSize))
}

func testAgainstAModel(t *testing.T, d *Disk) {
	source := rand.NewChaCha8([32]byte{})
	rng, model, space := rand.New(source), make([]byte, testSize), alignedBytes(testSize, 4096)
	noise := make([]byte, 1<<19)
	_, _ = source.Read(noise)
	for range 200 {
		unit := []int64{1, 512, 4096}[rng.IntN(3)]
		off := roundDown(rng.Int64N(testSize), unit)
		n := min(testSize-off, roundUp(rng.Int64N([]int64{600, 600, 5000, 20_000, 20_000, 400_000}[rng.IntN(6)]), unit))
		p, want := space[rng.IntN(2):][:n], model[off:][:n]
		copy(p, noise[rng.IntN(1000):])
		switch op := rng.IntN(8); op {
		case 0:
			must(t, d.WriteAt(p, off))
			copy(want, p)
		case 1:
			must(t, d.WriteDurable(p, off))
			copy(want, p)
		case 2:
			if must(t, d.Reserve(off, n)); !d.TryWriteAt(p, off) && !queued(d.StartWriteAt, p, off) {
				must(t, d.WriteAt(p, off))
			}
			copy(want, p)
		case 3, 4:
			must(t, d.Zero(off, n, op == 3))
			clear(want)
		case 5:
			must(t, d.Reserve(off, n))
		case 6:
			if (d.TryReadAt(p, off) || queued(d.StartReadAt, p, off)) && !bytes.Equal(p, want) {
				t.Fatalf("a quick read has %d wrong bytes at %d", n, off)
			}
		}
		wantContent(t, d, off, want)
		limit := 1 + rng.Int64N(2<<20)
		n, hole, err := d.Extent(off, limit)
		if err != nil || n < 1 || n > limit || hole && bytes.Count(model[off:][:n], []byte{0}) != int(n) {
			t.Fatalf("Extent(%d, %d) = %d, %v, %v", off, limit, n, hole, err)
		}
	}
	must(t, d.Sync())
	must(t, d.DropCache())
	wantContent(t, d, 0, model)
}

// testNeighbours has writers share sectors, but no bytes.
func testNeighbours(t *testing.T, d *Disk) {
	const writers, width = 8, 300
	var wg sync.WaitGroup
	for w := range int64(writers) {
		wg.Go(func() {
			for round := range byte(40) {
				p, got := fill(round%4*round, width), make([]byte, width)
				var err error
				if p[0] == 0 {
					err = d.Zero(w*width, width, true)
				} else {
					err = d.WriteAt(p, w*width)
				}
				if err = errors.Join(err, d.ReadAt(got, w*width)); err != nil || !bytes.Equal(got, p) {
					t.Errorf("writer %d lost round %d: %v", w, round, err)
					return
				}
			}
		})
	}
	wg.Wait()
	wantContent(t, d, 0, fill(3*39, writers*width))
}

func testBounds(t *testing.T, d *Disk) {
	p := make([]byte, 2)
	for _, off := range []int64{-1, testSize - 1, testSize, math.MaxInt64} {
		for _, err := range []error{d.ReadAt(p, off), d.WriteAt(p, off), d.WriteDurable(p, off), d.Reserve(off, 2), d.Zero(off, 2, true)} {
			wantError(t, err, unix.EINVAL)
		}
		if d.TryReadAt(p, off) || d.TryWriteAt(p, off) {
			t.Fatalf("a try at %d succeeded", off)
		}
	}
	must(t, errors.Join(d.ReadAt(nil, 1), d.WriteAt(nil, 1), d.Reserve(1, 0), d.Zero(testSize, 0, true), d.Grow(1)))
	if size, err := d.Size(); size != testSize {
		t.Fatalf("the size is %d: %v", size, err)
	}
}
